"""Canonical forms are stored in checkpoints and tables, so those pinned here must never change."""

import pytest

from haspassed.recurrence import Recurrence

SPELLINGS = {
    "day UTC": ["day", " DAY\r\n", "\ufeffDay\tutc", "TZ=UTC day"],
    "quarter Europe/London": ["quarter europe/london", 'CRON_TZ="Europe/London"\nquarter'],
    "Every 1h 30m UTC": [
        "Every 90m",
        "every 01:30:00",
        "EVERY  1H30M",
        "every 1 hour, 30 minutes",
        "Every 5400s",
    ],
    "Every 1d 30m 2s Asia/Tokyo": ["Every 1.00:30:02 asia/tokyo"],
    "Every 366d UTC": ["Every 52w 2d"],
    "Daily at 09:00 UTC": ["daily at 9:00", "Daily\u00a0at\t09:00:00"],
    "Daily at 00:00:30 Europe/Warsaw": ["DAILY AT 0:00:30 EUROPE/WARSAW"],
    "CRON_TZ=UTC 0 0 * * *": ["@daily", "00 00 ? * ?", "0 0 0 * * *", "0 0 1-31 * mon", "0 0 * 1-12 0-7"],
    "CRON_TZ=Europe/London */15 9-17 * * 1-5": [
        "cron_tz = europe/london  */15\t9-17 * * MON-FRI",
        "*/15,30 9-12,13-17 ? * 5,mon-thursday Europe/London",
    ],
    "CRON_TZ=UTC 0,15,30,45 9-17 * * 1-5": ["0/15 9-17 * * mon-fri"],
    "CRON_TZ=UTC 0 0-23 * * *": ["0 0/1 * * *"],
    "CRON_TZ=UTC 0,30 * * * *": ["*/30 * * * *"],
    "CRON_TZ=UTC */30 1 * * *": ["*/30,0 01 * * *"],
    "CRON_TZ=UTC */20,5 1 * * *": ["*/40,20,5 1 * * *"],
    "CRON_TZ=UTC 0 0 13 * 5": ["0 0 13 * fri"],
    "CRON_TZ=UTC 0 0 13 * */7": ["0 0 13 * */9"],
    "CRON_TZ=UTC 0 0 */2 * 0": ["0 0 */2 * 7"],
    "CRON_TZ=UTC */10 0 12 1,15W,L */3 0L,1#2": ["0/10 0 12 l-0,15w,1 jan,apr,jul,oct mon#2,7l"],
    "CRON_TZ=UTC CRON_DIALECT=modulo 12,15,18 0 13 */3 5": ["CRON_DIALECT=modulo 10-20/3 0 13 3,6,9,12 fri"],
    "DTSTART:20270101T000000Z RRULE:FREQ=DAILY": [
        "DTSTART;VALUE=DATE:20270101\nRRULE:FREQ=DAILY;INTERVAL=1;WKST=SU;",
        "dtstart;tzid=utc:20270101t000000\nfreq=daily",
    ],
    "DTSTART;TZID=Europe/London:20270104T090000 RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,FR;WKST=SU": [
        "\ufeffDTSTART;TZID=Europe/Lon\r\n don:20270104T090000\r\n\r\n"
        "RRULE:FREQ=WEEKLY;BYDAY=FR,\r\n\tMO;WKST=SU;INTERVAL=2\r\n",
        "\n    RRULE: FREQ=WEEKLY; INTERVAL=2; BYDAY=MO, FR; WKST=SU\n"
        '    DTSTART;TZID="Europe/London":20270104T090000',
        r"CRON_TZ=Europe/London DTSTART:20270104T090000\n"
        "RRULE:FREQ=WEEKLY;INTERVAL=02;BYDAY=MO,FR,MO;WKST=SU",
    ],
    "DTSTART;TZID=Asia/Tokyo:20270101T090000 RRULE:FREQ=MONTHLY;UNTIL=20271231T235959;BYDAY=1MO,-1FR "
    "RDATE:20270505T000000Z EXDATE;TZID=Asia/Tokyo:20270104T090000,20270129T090000": [
        "DTSTART;TZID=Asia/Tokyo:20270101T090000\nEXDATE:20270129T090000\nEXDATE:20270104T090000\n"
        "RDATE:20270505T000000Z\nRRULE:BYDAY=-1FR,+1MO;UNTIL=20271231;FREQ=MONTHLY"
    ],
}


@pytest.mark.parametrize("canonical", SPELLINGS)
def test_equal_spellings_have_one_canonical_form(canonical):
    recurrences = [Recurrence.parse(text) for text in [canonical, *SPELLINGS[canonical]]]
    assert {str(recurrence) for recurrence in recurrences} == {canonical}
    assert len(set(recurrences)) == 1


def test_different_canonical_forms_are_different_values():
    assert len({Recurrence.parse(canonical) for canonical in SPELLINGS}) == len(SPELLINGS)
