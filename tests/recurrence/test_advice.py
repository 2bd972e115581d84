"""A schedule that is refused by its tool's name comes with a declaration that means the same."""

import re

import pytest

from haspassed.recurrence import Recurrence, RecurrenceError
from tests.recurrence.helpers import upcoming


def refusal(text):
    with pytest.raises(RecurrenceError) as caught:
        Recurrence.parse(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "tool", "first", "second"),
    [
        ("30 8 ? * 2 *", "AWS", "01-04T08:30:00", "01-11T08:30:00"),
        ("weekly", "systemd", "01-04T00:00:00", "01-11T00:00:00"),
        ("OnCalendar=daily Asia/Tokyo", "systemd", "01-01T15:00:00", "01-02T15:00:00"),
        ("*:0/20", "systemd", "01-01T00:20:00", "01-01T00:40:00"),
        ("Sat..Sun 08:30:15", "systemd", "01-02T08:30:15", "01-03T08:30:15"),
        ("Mon *-*-01..07 08:00 Asia/Tokyo", "systemd", "01-03T23:00:00", "01-31T23:00:00"),
        ("*-*~03", "systemd", "01-29T00:00:00", "02-26T00:00:00"),
        ("2027-03,09-01", "systemd", "03-01T00:00:00", "09-01T00:00:00"),
        ("R/2026-12-15T08:00:00Z/P2M", "ISO 8601", "02-15T08:00:00", "04-15T08:00:00"),
        ("R2/2027-01-05T08:00+02:00/PT2M", "ISO 8601", "01-05T06:00:00", "01-05T06:02:00"),
        ("H/20 * * * *", "Jenkins", "01-01T00:20:00", "01-01T00:40:00"),
        ("H(10-40)/20 H(3-5) * * *", "Jenkins", "01-01T03:10:00", "01-01T03:30:00"),
        ("H H 1-7 * 1", "Jenkins", "01-04T00:00:00", "02-01T00:00:00"),
    ],
)
def test_following_the_advice_gives_the_tools_own_times(text, tool, first, second):
    message = refusal(text)
    assert tool in message
    advised = re.findall('"(.*?)"', message)[-1]
    assert upcoming(advised, "2027-01-01T00:00Z", 2) == [f"2027-{first}Z", f"2027-{second}Z"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("R/2027-01-31T08:00:00Z/P1M", "skips a month that lacks its day"),
        ("R5/PT10M", "FREQ and INTERVAL"),
        ("Fri *-*~07/1", "FRIL"),
        ("OnCalendar=@1800000000", "write cron"),
        ("H 25 * * *", "in place of each H"),
        ("DTSTART:20270101 RRULE:FREQ=DAILY EXRULE:FREQ=WEEKLY", "list its dates in EXDATE"),
        ("DTSTART:20270101 RRULE:FREQ=DAILY SUMMARY:Review", "give the whole event"),
    ],
)
def test_where_no_declaration_is_sure_to_be_the_same_the_advice_gives_the_rule(text, advice):
    assert advice in refusal(text)
