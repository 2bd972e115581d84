import re

import pytest

from haspassed.recurrence import Recurrence, RecurrenceError
from tests.recurrence.helpers import at

START = "DTSTART:20270101T090000Z\n"
RULE = f"{START}RRULE:FREQ="
REFUSALS = {
    "": "is not a declaration",
    "hourly": "write a unit",
    "every day": 'write "day" for its boundaries',
    "0 9 * * * London": "give a zone by its IANA name",
    "DTSTART:20270101 RRULE:FREQ=DAILY;BYHOUR=9 EXDATE:20270102": "the rule has a time",
    "0 25 * * *": 'hour 25 in "0 25 * * *" is outside 0-23',
    "60 0 0 * * *": "second 60",
    "0 0 0 * *": "day of month 0",
    "0 0 * * 8": "outside 0-7",
    "0 0 * foo *": "a name in JAN-DEC",
    "0 0 * * mon#6": "outside 1-5",
    "0 0 L-31 * *": "outside 0-30",
    "0 0 1-5W * *": '"5W"',
    "*/0 * * * *": "step of 0",
    "1,,2 * * * *": "is not a value",
    "1, 2 * * * *": '"," that joins nothing',
    "1 - 5 * * * *": '"-" that joins nothing',
    "# nightly\n0 0 * * *": "leave out comments",
    "* * * *": "needs 5 fields, not 4",
    "0 9 * * mon\u2013fri": "U+2013",
    "\u0669 * * * *": "U+0669",
    "CRON_DIALECT=modulo 1-2/5 * * * *": "no value divisible by 5",
    "CRON_DIALECT=quartz * * * * *": 'use "debian" or "modulo"',
    "* " * 5001: "at most 10000",
    # Other dialects
    "CRON_DIALECT=debian 0 0 12 * * ? 2027": "year field, as in Quartz",
    "CRON_DIALECT=spring 0 0 12 * * ? *": "year field, as in Quartz",
    "0 12 * * ? 2027": "year field",
    "0 12 * * ? *": "AWS",
    "0 12 ? * 2 *": "AWS",
    "0 0 * * L": "Quartz's name for Saturday",
    "0 0 5C * *": "Quartz's calendar",
    "H H(0-7) * * *": "Jenkins",
    "0~30 * * * *": "random",
    "@reboot": '"@reboot" names no time',
    "@every 1.5h": 'write whole numbers as in "90m"',
    "@fortnightly": "use one of @every_second",
    "0 9 * * * /usr/bin/backup --all": "crontab line",
    "0 9 * * * backup": "crontab line",
    "0 9 * * 1 root monitor": "crontab line",
    "@daily backup": "crontab line",
    # Zones
    "Daily at 09:00 Pacific Standard Time": "Windows zone name",
    "0 9 * * * W. Europe Standard Time": "Windows zone name",
    "CRON_TZ=GMT Standard Time 0 9 * * *": "Windows zone name",
    'DTSTART;TZID="(UTC+01:00) Amsterdam":20270101T090000 RRULE:FREQ=DAILY': "Windows zone name",
    "day Europe/Lundon": 'did you mean "Europe/London"?',
    "0 9 * * * America/New York": 'did you mean "America/New_York"?',
    "day UTC+2": "is an offset",
    "CRON_TZ=Asia/Tokyo day Europe/London": "contradicts",
    "DTSTART;TZID=Asia/Tokyo:20270101T090000Z RRULE:FREQ=DAILY": "contradicts",
    # Periods and times of day
    "Every 0s": "from 1 second to 366 days",
    "Every 366d 1s": "from 1 second to 366 days",
    "Every 1 month": "no fixed length",
    "Daily at 24:00": "from 00:00 to 23:59",
    "Daily at 9:00 pm": "24-hour clock",
    "Daily at 9:00 and 17:00": "needs one time",
    # Never
    "0 0 30 2 *": "never occurs",
    "0 0 31W 4 *": "never occurs",
    f"{RULE}DAILY;BYMONTH=2;BYMONTHDAY=30": "never occurs",
    f"{RULE}SECONDLY;BYHOUR=1;BYSETPOS=2": "never occurs",
    f"{RULE}MONTHLY;BYDAY=MO;BYSETPOS=6": "never occurs",
    f"{RULE}HOURLY;INTERVAL=2;BYHOUR=10": "never occurs",
    f"{RULE}DAILY;INTERVAL=7;BYDAY=MO": "never occurs",
    f"{RULE}DAILY;UNTIL=20260101": "never occurs",
    f"{RULE}DAILY;COUNT=1\nEXDATE:20270101T090000Z": "never occurs",
    # RRULEs
    "RRULE:FREQ=DAILY": "needs exactly one DTSTART",
    START: "has 0 RRULEs",
    f"{RULE}DAILY\nRRULE:FREQ=WEEKLY": "has 2 RRULEs",
    f"{START}RRULE:COUNT=2": "has no FREQ",
    f"{RULE}FORTNIGHTLY": "use one of SECONDLY",
    f"{RULE}DAILY;INTERVAL=0": 'INTERVAL "0"',
    f"{RULE}DAILY;COUNT=0": 'COUNT "0"',
    f"{RULE}DAILY;COUNT=1;COUNT=2": "COUNT twice",
    f"{RULE}DAILY;COUNT=1;UNTIL=20280101": "both COUNT and UNTIL",
    f"{RULE}DAILY;BYHOUR=1 2": 'BYHOUR "1 2"',
    f"{RULE}MONTHLY;BYMONTHDAY=0": "from 1 to 31, or from -1 to -31",
    f"{RULE}MONTHLY;BYDAY=6MO": "from 1 to 5",
    f"{RULE}WEEKLY;BYDAY=1MO": "needs FREQ=MONTHLY or FREQ=YEARLY",
    f"{RULE}YEARLY;BYEASTER=0": '"BYEASTER" is not in RFC 5545',
    f"{RULE}DAILY\nEXRULE:FREQ=WEEKLY": '"EXRULE" is not supported',
    f"{RULE}DAILY\nRDATE;VALUE=TIME:090000Z": '"VALUE=TIME"',
    f"{RULE}DAILY\nRDATE;VALUE=DATE:20270102": "add the time",
    "DTSTART:20270230T090000 RRULE:FREQ=DAILY": "write one that exists",
    "DTSTART:18991231T090000 RRULE:FREQ=DAILY": "from 1900 to 2199",
    "DTSTART:20270101 RDATE:"
    + ",".join(f"{y}0{m}01" for y in range(1900, 2199) for m in (1, 2, 3)): "fewer dates",
}


@pytest.mark.parametrize("text", REFUSALS, ids=lambda text: text[-50:])
def test_a_refusal_names_its_cause(text):
    with pytest.raises(RecurrenceError, match=re.escape(REFUSALS[text])):
        Recurrence.parse(text)


def test_starred_times_end_once_they_always_fall_in_a_gap():
    # New York's clocks skip this hour on the second Sunday in March, though they did not before 2007.
    recurrence = Recurrence.parse("* 2 8-14 3 */7", zone="America/New_York")
    assert recurrence.next_after(at("2007-01-01T00:00Z")) is None
    assert recurrence.latest_at_or_before(at("2199-01-01T00:00Z")) == at("2006-03-12T07:59Z")
