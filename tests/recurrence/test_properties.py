"""Seeded properties of units, periods and cron, across zones."""

from contextlib import suppress
from itertools import islice

from hypothesis import given
from hypothesis import strategies as st

from haspassed.recurrence import (
    FIRST_INSTANT,
    LAST_INSTANT,
    UNITS,
    Recurrence,
    RecurrenceError,
    instants_of,
    parse_duration,
    parse_instant,
)
from tests.recurrence.helpers import (
    DAY,
    NAMED_ZONES,
    assert_is_the_set,
    clock_changes,
    parse_or_reject,
    probes_around,
    seeded,
    walk,
)


@st.composite
def fields(draw, low, high, modulo, stars=1):
    """A field's text and its values."""
    terms, values = [], set()
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3]))):
        first, last = sorted(draw(st.tuples(st.integers(low, high), st.integers(low, high))))
        step = draw(st.sampled_from([2, 3, 5, 15, 30]))
        text, span, step = draw(
            st.sampled_from(
                [("*", range(low, high + 1), 1)] * stars
                + [
                    (f"*/{step}", range(low, high + 1), step),
                    (f"{low}-{last}", range(low, last + 1), 1),
                    (f"{first}-{high}", range(first, high + 1), 1),
                    (f"{first}-{last}/{step}", range(first, last + 1), step),
                    (f"{first}", [first], 1),
                ]
            )
        )
        terms.append(text)
        values |= {value for value in span if value % step == 0} if modulo else set(span[::step])
    return ",".join(terms), values


@st.composite
def crons(draw):
    """An expression, its dialect, which readings it selects, and whether they are fixed times."""
    modulo = draw(st.booleans())
    limits = [(0, 59, 1), (0, 23, 1), (1, 31, 5), (1, 12, 20), (0, 7, 5)]
    words, values = zip(*(draw(fields(low, high, modulo, stars)) for low, high, stars in limits), strict=True)
    minutes, hours, monthdays, months, weekdays = values
    join = all if modulo or "*" in (words[2][0], words[4][0]) else any

    def is_due(time):
        on_day = join([time.day in monthdays, time.isoweekday() % 7 in {day % 7 for day in weekdays}])
        return time.minute in minutes and time.hour in hours and time.month in months and on_day

    return " ".join(words), "modulo" if modulo else "debian", is_due, "*" not in (words[0][0], words[1][0])


@seeded(80)
@given(crons(), clock_changes())
def test_cron_and_its_canonical_form_equal_a_walk_along_the_wall_clock(cron, where):
    (text, dialect, is_due, fixed), (zone, change) = cron, where
    declared = parse_or_reject(text, zone=zone, dialect=dialect)
    start, stop = change - DAY, change + DAY + 3600
    expected = walk(is_due, zone, start, stop, fixed=fixed)
    for recurrence in (declared, Recurrence.parse(declared.canonical)):
        assert recurrence == declared
        assert_is_the_set(recurrence, expected, start, stop, probes_around(change, expected))


@seeded(100)
@given(st.sampled_from(UNITS[1:]), clock_changes())
def test_a_unit_equals_a_walk_along_the_wall_clock(unit, where):
    zone, change = where

    def is_due(time):
        midnight = time.hour == time.minute == 0
        return {
            "minute": True,
            "hour": time.minute == 0,
            "day": midnight,
            "week": midnight and time.weekday() == 0,
            "month": midnight and time.day == 1,
            "quarter": midnight and time.day == 1 and time.month % 3 == 1,
            "year": midnight and time.day == time.month == 1,
        }[unit]

    start, stop = change - DAY, change + DAY + 3600
    expected = walk(is_due, zone, start, stop, fixed=unit not in ("minute", "hour"))
    assert_is_the_set(
        Recurrence.parse(unit, zone=zone), expected, start, stop, probes_around(change, expected)
    )


@seeded(50)
@given(st.integers(1, 5000), st.integers(FIRST_INSTANT, LAST_INSTANT - 9000), st.sampled_from(NAMED_ZONES))
def test_a_period_is_the_multiples_of_its_length(period, start, zone):
    expected = [t for t in range(start + 1, start + 9001) if t % period == 0]
    recurrence = Recurrence.parse(f"Every {period}s", zone=zone)
    assert_is_the_set(recurrence, expected, start, start + 9000, expected[:3])
    assert Recurrence.parse(recurrence.canonical) == recurrence


@seeded(100)
@given(crons(), st.sampled_from(NAMED_ZONES), st.integers(FIRST_INSTANT, LAST_INSTANT))
def test_the_queries_agree_over_long_stretches(cron, zone, start):
    declared = parse_or_reject(cron[0], zone=zone, dialect=cron[1])
    expected = list(islice(instants_of(declared).iterate(start), 500))
    stop = expected[-1] if expected else LAST_INSTANT
    assert_is_the_set(Recurrence.parse(declared.canonical), expected, start, stop, expected[::50])
    whole = instants_of(declared).count
    assert whole(FIRST_INSTANT, stop) - whole(FIRST_INSTANT, start) == len(expected)


SEEDS = [
    "CRON_TZ=Europe/London CRON_DIALECT=modulo 0 */5 9-17 L-2W,15W jan-jun MON#2,5L",
    "56-4/4 ? 20-5/5 * fri-0",
    "Every 1d 30m 2s Asia/Tokyo",
    "Every 1.02:03:04",
    "Daily at 9:00 UTC",
    "@daily",
    "DTSTART;TZID=Europe/London:20270328T013000\nRRULE:FREQ=MONTHLY;BYDAY=MO,-1FR;BYSETPOS=2;UNTIL=20291231",
    "DTSTART:20270101T090000Z RRULE:FREQ=HOURLY;INTERVAL=5;COUNT=9 "
    "EXDATE:20270101T090000Z RDATE:20280101T000000",
    "2027-03-28T01:30:00.5+01:00",
]
PIECES = [*'0123456789*?/-,#LW@:;=. \n\tZT\\"\0²٣\u2013', "", "", "9999", "0000", "9" * 30, "9" * 5000]


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(1, 3))):
        cut = draw(st.integers(0, len(text)))
        text = text[:cut] + draw(st.sampled_from(PIECES)) + text[cut + draw(st.sampled_from([0, 1, 1, 4])) :]
    return text


@seeded(300)
@given(damaged() | damaged().map(str.lower) | st.text())
def test_any_text_is_either_parsed_or_refused(text):
    for parse in (parse_duration, parse_instant, lambda zone: Recurrence.parse("day", zone=zone)):
        with suppress(RecurrenceError):
            parse(text)
    try:
        recurrence = Recurrence.parse(text)
    except RecurrenceError as error:
        message = str(error)
    else:
        assert Recurrence.parse(recurrence.canonical) == recurrence
        return
    assert message.isprintable()
    assert len(message) < 400
