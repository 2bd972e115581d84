"""Quartz, Spring, AWS, robfig/cron and `never`. 1 January 2027 is a Friday."""

import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haspassed import Subscriber
from haspassed.clock.service import announce
from haspassed.events.series import Series, Timeline, choose_series
from haspassed.recurrence import Recurrence, RecurrenceError, ambiguity_of, has_fixed_times
from tests.recurrence.helpers import at, dates, parse_or_reject, seeded

QUARTZ, SPRING = "CRON_DIALECT=quartz", "CRON_DIALECT=spring"


@pytest.mark.parametrize(
    ("weekdays", "quartz", "spring"),
    [
        ("1", {0}, {1}),
        ("7", {6}, {0}),
        ("3-5", {2, 3, 4}, {3, 4, 5}),
        ("7-2", {6, 0, 1}, {0, 1, 2}),
        ("2/2", {1, 3, 5}, {2, 4, 6}),
        ("*/3", {0, 3, 6}, {1, 4, 0}),
        ("7/2", {6}, {0}),
        ("sun-tue", {0, 1, 2}, {0, 1, 2}),
        ("SAT-SUN", {6, 0}, {6, 0}),
        ("SUN-SUN", {0}, set(range(7))),
        ("5L", {"4L"}, {"5L"}),
        ("7#3", {"6#3"}, {"0#3"}),
        ("SUN#1", {"0#1"}, {"0#1"}),
    ],
)
def test_each_tool_numbers_weekdays_its_own_way(weekdays, quartz, spring):
    assert Recurrence.parse(f"0 0 8 ? * {weekdays}", dialect="quartz").fields[5] == quartz
    assert Recurrence.parse(f"0 0 8 ? * {weekdays}", dialect="spring").fields[5] == spring


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{QUARTZ} 0 0 8 ? * L", ["2027-01-02", "2027-01-09", "2027-01-16"]),
        (f"{QUARTZ} @weekly", ["2027-01-03", "2027-01-10", "2027-01-17"]),
        ("0 0 8 ? 2 2#1 2028/3", ["2028-02-07", "2031-02-03", "2034-02-06"]),
        ("0 0 8 L 2 ? 2026-2028", ["2027-02-28", "2028-02-29"]),
        ("cron(0 8 ? * 1 *)", ["2027-01-03", "2027-01-10", "2027-01-17"]),
        ("cron(0 8 LW 1,7 ? 2027)", ["2027-01-29", "2027-07-30"]),
        (f"{SPRING} 0 0 8 1-7 * MON", ["2027-01-04", "2027-02-01", "2027-03-01"]),
        (f"{SPRING} 0 0 8 L * 0", ["2027-01-31", "2027-02-28", "2027-10-31"]),
    ],
)
def test_the_days_of_an_expression(text, expected):
    assert dates(text, "2027-01-01", 3) == expected


def test_a_year_is_the_zones_own_and_is_counted_without_a_walk():
    recurrence = Recurrence.parse("* * * * * ? 2028", zone="Asia/Tokyo")
    first, last = at("1900-01-01T00:00Z"), at("2199-01-01T00:00Z")
    assert recurrence.next_after(first) == at("2027-12-31T15:00Z")
    assert recurrence.count_between(first, last) == 366 * 86_400
    assert recurrence.fields[6] == {2028}


def test_a_step_with_no_start_is_a_running_time():
    assert not has_fixed_times(Recurrence.parse("0 /30 2 * * ?", dialect="quartz"))


SPELLINGS = {
    f"CRON_TZ=UTC {QUARTZ} 0 5 8 ? * MON-FRI": [
        "0 5 8 ? * 2-6 *",
        "cron(5 8 ? * mon-fri *)",
        "\ufeff CRON ( 05\t8 ? * 2,3-6 * )\r\n",
        "cron_dialect=Quartz 0/0 5 8 * * 2-6",
        "CRON_DIALECT=modulo cron(5 8 ? * 2-6 1970-2199)",
    ],
    f"CRON_TZ=Asia/Tokyo {QUARTZ} */20 * 8 L * ? 2027-2029": ["/20 * 8 l * ? 2027,2028-2029 asia/tokyo"],
    f"CRON_TZ=UTC {SPRING} 0 0 8 1-7 * SUN,FRI#2": [f"{SPRING} 0 0 8 1-7 * 5#2,7"],
    "Every 1h 30m UTC": ["@every 1h30m0s", "@EVERY 90m", "rate(90 minutes)", "Rate ( 90 Minutes )"],
    "Every 1d Asia/Tokyo": ["rate(1 day) Asia/Tokyo", "CRON_TZ=Asia/Tokyo @every 24h"],
    "never UTC": ["never", " NEVER\r\n", f"{SPRING} -"],
    "never Asia/Tokyo": ["TZ=Asia/Tokyo never"],
}


@pytest.mark.parametrize("canonical", SPELLINGS)
def test_equal_spellings_have_one_canonical_form(canonical):
    recurrences = [Recurrence.parse(text) for text in [canonical, *SPELLINGS[canonical]]]
    assert {str(pickle.loads(pickle.dumps(each))) for each in recurrences} == {canonical}


def terms(low, high, *extensions):
    number = st.integers(low, high)
    shapes = st.sampled_from(["*", "{0}", "{0}-{1}", "{0}/{2}", "*/{2}", "{0}-{1}/{2}", *extensions])
    term = st.builds(str.format, shapes, number, number, st.integers(1, 5))
    return st.lists(term, min_size=1, max_size=2).map(",".join)


@seeded(150)
@given(
    st.sampled_from(["quartz", "spring"]),
    st.tuples(
        terms(0, 59), terms(0, 23), terms(1, 31, "L", "{0}W"), terms(1, 12), terms(1, 7, "{0}L", "{0}#{2}")
    ),
    st.sampled_from([2, 4]),
    st.sampled_from(["", "*", "2027", "*/4", "2030/7,1999"]),
)
def test_the_canonical_form_is_the_same_set(dialect, fields, blank, years):
    words = list(fields)
    if dialect == "quartz":
        words[blank] = "?"
        words.append(years)
    declared = parse_or_reject(f"7 {' '.join(words)}", zone="Europe/London", dialect=dialect)
    twin = Recurrence.parse(declared.canonical)
    assert twin == declared
    for end in ("2027-03-28T01:30Z", "2027-10-31T01:30Z", "2199-01-01T00:00Z"):
        span = at("1960-01-01T00:00Z"), at(end)
        assert twin.count_between(*span) == declared.count_between(*span)


@pytest.mark.parametrize(
    ("text", "ours", "theirs"),
    [
        ("0 0 8 ? * 2-6", "read as TUE-SAT", "in Quartz it means MON-FRI"),
        ("0 0 8 ? * 6#3 Asia/Tokyo", "read as SAT#3", "in Quartz it means FRI#3"),
        ("0 0 8 1-7 * mon", "day 1-7 of the month and also every MON", "Spring it means MON only when"),
        ("0 0 8 * * */2", "read as SUN,TUE,THU,SAT", "in Spring it means SUN,MON,WED,FRI"),
    ],
)
def test_an_expression_with_another_tools_marks_warns_until_a_dialect_is_chosen(text, ours, theirs):
    warning = ambiguity_of(Recurrence.parse(text))
    assert ours in warning
    assert theirs in warning
    other, kept = (Recurrence.parse(f"{each} {text}") for each in re.findall(r"CRON_DIALECT=\w+", warning))
    assert kept == Recurrence.parse(text) != other
    assert ambiguity_of(kept) is ambiguity_of(other) is None


@pytest.mark.parametrize(
    "text",
    [
        *("0 8 */2 * 1", "0 0 8 * * 2-6", "0 0 8 ? * MON#2", "0 0 8 ? * 0-4", "0 0 8 ? * 1-7", "0 0 8 5 * ?"),
        *("0 0 8 */2 * 1", "0 0 8 30 2 1", "0 0 8 ? * 2 *", "cron(0 8 ? * 2 *)", "@every_second", "day"),
    ],
)
def test_no_warning_where_no_other_tool_would_differ(text):
    assert ambiguity_of(Recurrence.parse(text)) is None


@pytest.mark.parametrize(
    ("text", "other", "runs"),
    [
        ("0 3 1-7 * sun", "0 3 * * sun#1", 12),
        ("0 3 15-21 1 2", "0 3 * 1 tue#3", 1),
        ("0 3 13 * 5", "CRON_DIALECT=spring 0 0 3 13 * 5", 1),
    ],
)
def test_five_fields_with_both_days_warn_and_name_the_other_reading(text, other, runs, caplog):
    assert other in ambiguity_of(Recurrence.parse(text))
    assert Recurrence.parse(other).count_between(at("2027-01-01T00:00Z"), at("2028-01-01T00:00Z")) == runs
    assert ambiguity_of(Recurrence.parse(f"CRON_DIALECT=debian {text}")) is None
    shop = Subscriber("shop", zone="UTC", store="memory://")
    shop.countdown("report")(repr).start_sync("k", schedule=text)
    announce(choose_series([], ["UTC"], [("report", text)]), 0)
    assert caplog.text.count(other) == 2


def test_never_has_no_instants():
    never, first, last = Recurrence.parse("never"), at("1900-01-01T00:00Z"), at("2199-12-31T23:59:59Z")
    assert (never.next_after(first), never.latest_at_or_before(last)) == (None, None)
    assert (never.count_between(first, last), list(never.iter_after(first))) == (0, [])
    assert not never.matches(first)
    assert Timeline([Series("off", never)], 0).next_end is None


def test_the_clock_leaves_out_a_series_that_is_switched_off():
    named = [("off", "never"), ("report", "cron(0 8 ? * 2 *)")]
    assert [series.key for series in choose_series([], ["Asia/Tokyo"], named)] == ["report/Asia/Tokyo"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 30 2 *", 'write "never"'),
        ("0 0 8 29 2 ? 2027", "never occurs"),
        ("0 0 8 ? * 0 *", 'day of week 0 in "0 0 8 ? * 0 *" is outside 1-7'),
        ("0 0 8 * * ? 2200", "outside 1970-2199"),
        ("0 0 8 * * ? 2030-2027", "earlier year first"),
        ("0 0 8 1-7 * MON *", "sets both day fields"),
        ("0 0 8 1 JAN/3 ? *", "which Quartz ignores"),
        (f"{SPRING} 0 8 * * *", "Spring needs 6"),
        (f"{QUARTZ} * * ? * 2 *", "outside its day fields"),
        ("cron(0 8 * * ?)", "AWS's 6 fields"),
        ("cron(0 8 * * ? *", "AWS's 6 fields"),
        ("0 8 * * 1 2027", "write weekdays as names"),
        ("rate(367 days)", "from 1 second to 366 days"),
        ("@every 500ms", 'unit "ms"'),
        ("never Europe/Lundon", "did you mean"),
        ("CRON_DIALECT=aws day", "use one of debian, modulo, quartz, spring"),
    ],
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(RecurrenceError, match=re.escape(cause)):
        Recurrence.parse(text)
