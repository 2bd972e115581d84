"""The stored text, and what it says."""

import json
from collections import namedtuple
from datetime import date, timedelta

import pytest

from haspassed.deadlines import Deadline, describe, extend, pause, remaining
from tests.deadlines.helpers import CALENDARS, UK, firings, instant, start

NOW = "2027-03-25 15:20"
Version1 = namedtuple("Version1", "zone unit ticks whole repeat_ticks repeat_seconds offset")

OPTIONS = [
    ({"days": 5, "whole": True}, "after 5 whole day-has-passed in Europe/London", 6),
    ({"hours": 2, "repeat": 3}, "after 2 hour-has-passed in Europe/London, then after every 3", 2),
    ({"at": "2027-03-28T12:00Z", "repeat": timedelta(hours=36)}, "at a given instant, then every 1d 12h", 3),
    ({"days": 5, "time": "9am"}, "after 5 days, at 09:00 in Europe/London", 5),
    (
        {"days": 5, "since": date(2027, 3, 23)},
        "after 5 day-has-passed in Europe/London from 2027-03-23T00:00:00Z",
        3,
    ),
    ({"weeks": 2, "repeat": 1}, "after 2 weeks, as the date begins in Europe/London, then every 1 week", 2),
    ({"years": 1, "whole": True}, "after 1 year, as the date ends in Europe/London", 1),
    (
        {"months": 3, "repeat": 2, "since": date(2027, 1, 31)},
        "after 3 months from 2027-01-31T00:00:00Z, as the date begins in Europe/London, "
        "then every 2 months on day 31 of the month, or the last of a shorter one",
        1,
    ),
    (
        {"business_days": 4, "calendar": UK, "time": "17:00"},
        "after 4 business days on calendar 'uk', at 17:00 in Europe/London",
        4,
    ),
    ({"working_hours": 8, "calendar": UK}, "after 8 working hours on calendar 'uk' in Europe/London", 8),
    ({"schedule": "0 9 * * mon"}, "on the schedule 'CRON_TZ=Europe/London 0 9 * * 1'", 4),
]


@pytest.mark.parametrize(("terms", "words", "left"), OPTIONS)
def test_every_kind_is_explained(terms, words, left):
    deadline = start(NOW, **terms)
    assert describe(deadline.terms) == words
    assert remaining(deadline, instant(NOW), CALENDARS) == left
    assert remaining(deadline, deadline.due + 86400, CALENDARS) == 0


def test_remaining_counts_other_ticks_and_rounds_working_hours_up():
    deadline = start(NOW, working_hours=8, calendar=UK)
    assert remaining(deadline, instant(NOW), CALENDARS, "day") == 5
    assert remaining(deadline, deadline.due - 1, CALENDARS) == 1


def test_changes_are_explained():
    changed = pause(extend(start(NOW, weeks=1), {}, days=1), instant(NOW), {})
    assert describe(changed.terms).endswith("London; extended; paused at 2027-03-25T15:20:00Z")


@pytest.mark.parametrize("terms", [terms for terms, _, _ in OPTIONS])
def test_stored_terms_say_their_version(terms):
    assert json.loads(start(NOW, **terms).terms)["version"] == 3


def test_text_in_version_1_is_read():
    text = json.dumps(Version1("Europe/London", "day", 3, False, 7, 0, 0)._asdict())
    assert firings(Deadline(text, instant("2027-03-25")), 2) == ["2027-03-25 00:00", "2027-04-01 00:00"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        '{"version": 4, "zone": "UTC"}',
        '{"zone": "UTC", "unit": "eon"}',
        '{"zone": "UTC", "x": 1}',
    ],
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not in version 1 to 3"):
        describe(text)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ({"days": 1, "whole": "false"}, TypeError, "whole='false' is text: give True or False"),
        (
            {"at": "2028-01-01T00:00Z", "whole": True},
            TypeError,
            "whole= counts ticks, so it does not go with at=",
        ),
        ({"days": True}, TypeError, "days must be a whole number, not True"),
        ({"days": 1, "repeat": 0}, ValueError, "repeat is 0, and must be 1 or more"),
        ({"days": 10**6}, ValueError, "1000000 days from now is past 2199-12-31T23:59:59Z, the limit"),
    ],
)
def test_the_first_options_keep_their_errors(terms, error, message):
    with pytest.raises(error) as raised:
        start(NOW, **terms)
    assert str(raised.value) == message
