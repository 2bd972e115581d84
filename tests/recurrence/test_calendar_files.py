"""Whole events and calendar files. 1 March 2027 is a Monday, and Europe's clocks change on the 28th."""

import re
import subprocess
import sys
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haspassed.recurrence import Recurrence, RecurrenceError, parse_with_default
from tests.recurrence.helpers import at, seeded, upcoming


def component(kind, *lines):
    return "\n".join([f"BEGIN:{kind}", *lines, f"END:{kind}"])


def event(*lines, uid="one"):
    return component("VEVENT", f"UID:{uid}", *lines)


def calendar(*parts):
    return component("VCALENDAR", "VERSION:2.0", *parts)


def defined_zone(tzid, *lines):
    """Central Europe's rules, as Outlook writes them."""

    def observance(kind, hour, month, before, after):
        rule = f"RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH={month}"
        return component(
            kind, f"DTSTART:16010101T{hour}0000", rule, f"TZOFFSETFROM:{before}", f"TZOFFSETTO:{after}"
        )

    winter = observance("STANDARD", "03", 10, "+0200", "+0100")
    return component(
        "VTIMEZONE", f"TZID:{tzid}", *lines, winter, observance("DAYLIGHT", "02", 3, "+0100", "+0200")
    )


def times(text, **options):
    """Every instant, as "03-01T08", the same from the text and from its canonical form."""
    recurrence = Recurrence.parse(text, **options)
    assert Recurrence.parse(recurrence.canonical) == recurrence
    found = upcoming(text, "2000-01-01T00:00Z", 20, **options)
    assert upcoming(recurrence.canonical, "2000-01-01T00:00Z", 20) == found
    assert recurrence.count_between(at("2000-01-01T00:00Z"), at("2100-01-01T00:00Z")) == len(found)
    return " ".join(instant[5:13] for instant in found)


ROME = "TZID=Europe/Rome:2027"
START, THRICE = f"DTSTART;{ROME}0301T090000", "RRULE:FREQ=WEEKLY;COUNT=3"
WEEKLY = event(START, THRICE)
EXPORT = calendar(
    defined_zone("Romance Standard Time"),
    event(
        "SUMMARY;LANGUAGE=ja:週次の会議\\, Δ",
        'ATTENDEE;CN="Doe; J: R":mailto:doe@example.org',
        "DESCRIPTION:Agenda\\nRRULE:FREQ=DAILY\\n",
        " DTSTART:20200101T000000Z",
        "DTSTART;X-NOTE=1;TZID=Romance Standard Time:20270315T090000",
        "RRULE:FREQ=WEEKLY;UNTIL=20270405T070000Z;IN",
        " TERVAL=1;BYDAY=MO;X-END=1",
        "EXDATE;TZID=Romance Standard Time:20270322T090000",
        component("VALARM", "TRIGGER:-PT15M", "UID:alarm", "STATUS:CANCELLED"),
    ),
    event('RECURRENCE-ID;TZID="Romance Standard Time":20270329T090000', "DTSTART:20270330T120000Z"),
)


@pytest.mark.parametrize(
    "saved",
    [
        EXPORT,
        "\ufeff" + EXPORT.replace("\n", "\r\n") + "\r\n",
        EXPORT.replace("\n", "\r"),
        EXPORT.replace("\n", "\n\n"),
        EXPORT.replace("\n", " \n"),
        EXPORT.lower(),
        "\n" + textwrap.indent(EXPORT, "    ") + "\n  ",
        f"CRON_TZ=Europe/Paris\n{EXPORT}",
    ],
    ids=["plain", "windows", "cr", "empty lines", "trailing spaces", "lower case", "indented", "prefix"],
)
def test_an_export_however_it_is_saved(saved):
    assert times(saved) == "03-15T08 03-30T12 04-05T07"
    assert Recurrence.parse(saved).canonical == (
        "DTSTART;TZID=Europe/Paris:20270315T090000 RRULE:FREQ=WEEKLY;UNTIL=20270405T070000Z;BYDAY=MO "
        "RDATE:20270330T120000Z EXDATE;TZID=Europe/Paris:20270322T090000,20270329T090000"
    )


@pytest.mark.parametrize("separator", ["\n", " ", "\\n", "\\r\\n"])
def test_an_event_equals_its_bare_lines(separator):
    assert Recurrence.parse(WEEKLY.replace("\n", separator)) == Recurrence.parse(f"{START} {THRICE}")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([], "03-01T08"),
        (["RRULE:", "EXDATE:"], "03-01T08"),
        ([THRICE, THRICE], "03-01T08 03-08T08 03-15T08"),
        ([f"{THRICE};BYDAY=TU"], "03-01T08 03-02T08 03-09T08"),
        (["RRULE:FREQ=WEEKLY;COUNT=1;BYDAY=TU"], "03-01T08"),
        (["RRULE:FREQ=WEEKLY;UNTIL=20270303;BYDAY=TU"], "03-01T08 03-02T08"),
        ([f"{THRICE};BYDAY=TU", "EXDATE;VALUE=DATE:20270301"], "03-02T08 03-09T08"),
        ([THRICE, "EXDATE:20270308", "EXDATE:20270315T080000Z"], "03-01T08"),
        (["RRULE:FREQ=HOURLY;INTERVAL=12;COUNT=4", "EXDATE;VALUE=DATE:20270302"], "03-01T08 03-01T20"),
        (
            ["RDATE;VALUE=PERIOD:20270302T100000Z/PT1H,20270303T100000Z/20270303T120000Z"],
            "03-01T08 03-02T10 03-03T10",
        ),
        (["RDATE;VALUE=DATE:20270401"], "03-01T08 04-01T07"),
    ],
)
def test_the_occurrences_of_one_event(lines, expected):
    assert times(event(START, *lines)) == expected


def moved(day, to, *lines):
    return event(f"RECURRENCE-ID;{ROME}{day}T090000", f"DTSTART;{ROME}{to}0000", *lines)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([moved("0301", "0228T12"), WEEKLY], "02-28T11 03-08T08 03-15T08"),
        ([WEEKLY, moved("0308", "0308T09")], "03-01T08 03-08T08 03-15T08"),
        ([WEEKLY, moved("0308", "0308T09", "STATUS:CANCELLED")], "03-01T08 03-15T08"),
        ([WEEKLY, moved("0308", "0315T09"), moved("0315", "0316T09")], "03-01T08 03-15T08 03-16T08"),
        (
            [WEEKLY, moved("0308", "0310T09", "SEQUENCE:10"), moved("0308", "0309T09", "SEQUENCE:9")],
            "03-01T08 03-10T08 03-15T08",
        ),
        ([event(START, THRICE, "EXDATE:20270308T080000Z"), moved("0308", "0309T09")], "03-01T08 03-15T08"),
        ([event(START, THRICE, "EXDATE;VALUE=DATE:20270308"), moved("0315", "0308T09")], "03-01T08 03-08T08"),
        ([event(START, "RDATE:20270308T080000Z"), moved("0308", "0309T09")], "03-01T08 03-09T08"),
        ([event(START, "SEQUENCE:2"), WEEKLY, moved("0308", "0309T09", "SEQUENCE:1")], "03-01T08"),
        ([moved("0308", "0309T09"), moved("0315", "0316T09")], "03-09T08 03-16T08"),
        ([moved("0308", "0309T09", "STATUS:CANCELLED"), moved("0315", "0316T09")], "03-16T08"),
    ],
)
def test_moved_and_cancelled_instances(events, expected):
    assert times(calendar(*events)) == expected


@pytest.mark.parametrize(
    "until", ["20270315", "20270314T230000Z", "20270314T110000Z", "20270315T080000Z", "20270322T045959Z"]
)
@pytest.mark.parametrize("exdate", [";VALUE=DATE:20270308", f";{ROME}0308T000000", ":20270307T230000Z"])
def test_an_all_day_series_keeps_its_dates_in_any_zone(until, exdate):
    series = event("DTSTART;VALUE=DATE:20270301", f"RRULE:FREQ=WEEKLY;UNTIL={until}", f"EXDATE{exdate}")
    text = calendar(defined_zone("Romance Standard Time"), series)
    assert times(text) == "03-01T00 03-15T00"
    assert times(text, zone="America/Lima") == "03-01T05 03-15T05"


def test_a_time_with_no_zone_is_in_the_calendars_unless_one_is_given():
    text = calendar("X-WR-TIMEZONE:Asia/Tokyo", event("DTSTART:20270301T090000"))
    assert (times(text), times(text, zone="UTC")) == ("03-01T00", "03-01T09")


def in_zone(tzid, *lines):
    return calendar(defined_zone(tzid, *lines), event(f'DTSTART;TZID="{tzid}":20270301T090000'))


@pytest.mark.parametrize(
    ("text", "given_zone", "expected"),
    [
        (in_zone("W. Europe Standard Time"), None, "Europe/Berlin"),
        (in_zone("W. Europe Standard Time"), "Europe/Vienna", "Europe/Vienna"),
        (event("DTSTART;TZID=India Standard Time:20270301T090000"), "Asia/Kolkata", "Asia/Kolkata"),
        (in_zone("/mozilla.org/20050126_1/Europe/Rome"), None, "Europe/Rome"),
        (in_zone("(UTC+01:00) Brussels, Copenhagen, Madrid, Paris"), None, "Europe/Brussels"),
        (in_zone("Romance Standard Time 1"), None, "Europe/Paris"),
        (in_zone("Office", "X-LIC-LOCATION:Europe/Malta"), None, "Europe/Malta"),
        (in_zone("Customized Time Zone"), "Europe/Oslo", "Europe/Oslo"),
    ],
    ids=lambda value: str(value)[-60:],
)
def test_zones_as_calendars_name_them(text, given_zone, expected):
    assert Recurrence.parse(text, zone=given_zone).zone == expected


def test_a_zone_of_the_files_own_may_be_the_default_only_if_their_clocks_agree():
    assert parse_with_default(in_zone("Custom"), "Europe/Oslo").zone == "Europe/Oslo"
    with pytest.raises(RecurrenceError, match="names no known place"):
        parse_with_default(in_zone("Custom"), "Africa/Lagos")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            f'DTSTART;X-A="b;c";TZID=Tokyo Standard Time:20270301T090000 {THRICE}',
            "03-01T00 03-08T00 03-15T00",
        ),
        (f"{START} RRULE: RDATE;VALUE=PERIOD:20270302T100000Z/PT1H", "03-01T08 03-02T10"),
        (f"{START} {THRICE} RDATE:20270307T230000Z EXDATE;VALUE=DATE:20270308", "03-01T08 03-15T08"),
        (f"DTSTART:20270301 {THRICE} EXDATE;{ROME}0308T000000", "03-01T00 03-15T00"),
        (f"{START} {THRICE};BYDAY=TU", "03-02T08 03-09T08 03-16T08"),
    ],
)
def test_bare_lines_from_an_export(lines, expected):
    assert times(lines) == expected


def test_a_whole_day_is_removed_from_a_dense_rule_without_a_walk():
    recurrence = Recurrence.parse(f"{START} RRULE:FREQ=SECONDLY EXDATE;VALUE=DATE:20270302")
    assert recurrence.next_after(at("2027-03-01T22:59:59Z")) == at("2027-03-02T23:00Z")
    assert recurrence.count_between(at("2027-03-01T12:00Z"), at("2027-03-04T12:00Z")) == 2 * 86_400


CITIES = ["Oslo", "Riga", "Kyiv", "Malta", "Paris", "Minsk", "Sofia", "Vaduz", "Berlin", "Dublin"]
REFUSALS = {
    '2 series: "Планёрка", "Lunch"': calendar(
        event(START, "SUMMARY:Планёрка"), event(START, "SUMMARY:Lunch", uid="two")
    ),
    "and 2994 more": calendar(*(event(START, uid=n) for n in range(3000))),
    "has no VEVENT": calendar(component("VTODO", START)),
    'stops before "END:VEVENT"': WEEKLY.removesuffix("END:VEVENT"),
    "is out of place": f"{WEEKLY}\nEXDATE:20270308T080000Z",
    "before the calendar's first BEGIN": f"Team meeting\n{WEEKLY}",
    "is not understood": event(START, "EXDATE 20270308T080000Z"),
    "Z/SOON": event(START, "RDATE;VALUE=PERIOD:20270308T080000Z/soon"),
    "has 0 DTSTART lines": event(THRICE),
    "has 2 RRULE lines": event(START, THRICE, "RRULE:FREQ=DAILY"),
    "list its dates in EXDATE": event(START, "EXRULE:FREQ=DAILY"),
    "has a RANGE": calendar(WEEKLY, event("RECURRENCE-ID;RANGE=THISANDFUTURE:20270308T080000Z", START)),
    'is cancelled; write "never"': event(START, "STATUS:CANCELLED"),
    'event "one" is cancelled': calendar("METHOD:CANCEL", WEEKLY),
    "never occurs": event(START, "EXDATE:20270301"),
    "its day is unclear": event("DTSTART:20270301", THRICE, "EXDATE:20270307T230000Z"),
    "names no known place": in_zone("(UTC+01:00) Lagos"),
    "does not keep the time": f"TZ=Europe/London {in_zone('Custom')}",
    "contradicts": f"TZ=Europe/London {in_zone('Romance Standard Time')}",
    "1000000 characters": event(START, "DESCRIPTION:" + "x" * 1_000_000),
    "50000 lines": event(START, *["X:"] * 50_000),
    "2000 events or dates": event(START, "RRULE:FREQ=SECONDLY", "EXDATE:20270302"),
    "more than 10 zones": event(START, *(f"RDATE;TZID=Europe/{city}:20280101T000000" for city in CITIES)),
    "fewer dates": event(START, *(f"RDATE:{year}0{n}01" for year in range(2030, 2130) for n in range(1, 9))),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(RecurrenceError, match=re.escape(cause)):
        Recurrence.parse(REFUSALS[cause])


@seeded(120)
@given(st.sampled_from([EXPORT, in_zone("(UTC+01:00) Rome")]), st.data())
def test_a_damaged_file_is_either_read_or_refused(text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        cut = data.draw(st.sampled_from([found.end() for found in re.finditer("[:;=T\n]", text)]))
        piece = data.draw(st.sampled_from([*'09:;,="/\\ \nZ\0é', "", "0000", "9999"]))
        text = text[:cut] + piece + text[cut + data.draw(st.sampled_from([0, 1, 4])) :]
    canonical = None
    with suppress(RecurrenceError):
        canonical = Recurrence.parse(text).canonical
    assert canonical is None or Recurrence.parse(canonical).canonical == canonical


def test_icalendar_is_loaded_only_for_an_event():
    script = (
        "import sys; from haspassed import Recurrence\n"
        "for text in sys.argv[1:]: Recurrence.parse(text); print('icalendar' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, f"{START} {THRICE}", WEEKLY], text=True)
    assert output.split() == ["False", "True"]
