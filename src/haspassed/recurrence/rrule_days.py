"""Which days pass an RRULE's BYMONTH, BYWEEKNO, BYYEARDAY, BYMONTHDAY and BYDAY."""

from calendar import isleap
from datetime import date, datetime
from itertools import pairwise

from .readings import DAYS, YEARS, both, each_year, to_day
from .rrule import Rule


def rrule_days(rule: Rule, start: datetime) -> bytes:
    """One byte a day, before INTERVAL and BYSETPOS have their say."""
    from dateutil import rrule  # only a process that uses an RRULE pays for the import

    months, monthdays, weekdays = rule.by.get("BYMONTH"), rule.by.get("BYMONTHDAY"), rule.weekdays
    # What a rule leaves open is taken from its start.
    if not (weekdays or monthdays or "BYYEARDAY" in rule.by or "BYWEEKNO" in rule.by):
        if rule.frequency == "WEEKLY":
            weekdays = [(start.weekday(), 0)]
        if rule.frequency in ("MONTHLY", "YEARLY"):
            monthdays = [start.day]
        if rule.frequency == "YEARLY":
            months = months or [start.month]
    if rule.frequency == "MONTHLY":
        months = months or list(range(1, 13))  # so that 1MO counts within the month

    # Given MO,1TU at once, dateutil looks for days that are both.
    plain = [rrule.weekday(day) for day, nth in weekdays if not nth] if weekdays else list(rrule.weekdays)
    numbered = [rrule.weekday(day, nth) for day, nth in weekdays if nth]

    def year_days(year: int) -> bytes:
        first = datetime(year, 1, 1)
        days = bytearray(365 + isleap(year))
        for group in filter(None, (plain, numbered)):
            # dateutil searches until the year 9999. With this interval it gets there after one year.
            for found in rrule.rrule(
                rrule.YEARLY,
                dtstart=first,
                interval=10_000,
                wkst=rule.week_start,
                bymonth=months,
                byyearday=rule.by.get("BYYEARDAY"),
                bymonthday=monthdays,
                byweekday=group,
            ):
                days[(found - first).days] = 1
        return bytes(days)

    days = each_year(year_days)
    return both(days, _in_weeks(rule.by["BYWEEKNO"], rule.week_start)) if "BYWEEKNO" in rule.by else days


def week_of(day: date, week_start: int) -> int:
    """The first day of the week that holds this one."""
    return to_day(day) - (day.weekday() - week_start) % 7


def _in_weeks(numbers: list[int], week_start: int) -> bytes:
    """Week 1 is the one that holds 4 January. dateutil misnumbers some weeks that cross New Year."""
    firsts = [week_of(date(year, 1, 4), week_start) for year in range(YEARS.start - 1, YEARS.stop + 2)]
    weeks = []
    for first, stop in pairwise(firsts):
        total = (stop - first) // 7
        weeks += [week + 1 in numbers or week - total in numbers for week in range(total)]
    return b"".join(bytes([chosen]) * 7 for chosen in weeks)[-firsts[0] :][:DAYS]
