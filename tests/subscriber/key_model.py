"""What the manual says that a key does, in the simplest code. It shares nothing with haspassed.

Times are naive readings of one wall clock with no clock changes, and always whole minutes.
"""

from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
OPENS, CLOSES = time(9), time(17)
HOLIDAYS = {date(year, month, 6) for year in range(2027, 2100) for month in range(1, 13)}
DATES = "days", "weeks", "months", "years", "business_days"
SCHEDULE = "30 9 * * mon,thu"


def is_worked(day):
    return day.weekday() < 5 and day not in HOLIDAYS


def add_working_days(moment, count):
    while count:
        moment += DAY
        count -= is_worked(moment.date())
    return moment


def open_spans(moment):
    """The opening hours from a moment on."""
    day = moment.date()
    while True:
        opens, closes = max(moment, datetime.combine(day, OPENS)), datetime.combine(day, CLOSES)
        if is_worked(day) and opens < closes:
            yield opens, closes
        day += DAY


def add_open_time(moment, length):
    for opens, closes in open_spans(moment) if length else ():
        if length <= closes - opens:
            return opens + length
        length -= closes - opens
    return moment


def open_time_between(start, end):
    total = timedelta()
    for opens, closes in open_spans(start):
        if opens >= end:
            return total
        total += min(closes, end) - opens
    raise AssertionError


def add_months(moment, count, day):
    year, month = divmod(moment.year * 12 + moment.month - 1 + count, 12)
    return moment.replace(year=year, month=month + 1, day=min(day, monthrange(year, month + 1)[1]))


def next_on_the_schedule(moment):
    days = (datetime.combine(moment.date(), time(9, 30)) + number * DAY for number in range(8))
    return next(each for each in days if each > moment and each.weekday() in (0, 3))


def later(moment, unit, count, day_of_month):
    match unit:
        case "months" | "years":
            return add_months(moment, count * (12 if unit == "years" else 1), day_of_month)
        case "business_days":
            return add_working_days(moment, count)
        case "working_hours":
            return add_open_time(moment, count * HOUR)
        case "working_minutes":
            return add_open_time(moment, count * MINUTE)
        case "schedule":
            return next_on_the_schedule(moment)
        case "at":
            return moment + count * MINUTE
    return moment + timedelta(**{unit: count})


@dataclass
class Key:
    unit: str
    due: datetime | None  # None once it has no firing left
    repeat: int | None
    day_of_month: int
    is_extended: bool = False
    paused: datetime | None = None
    number: int = 1
    times: int | None = None
    until: datetime | None = None
    count: int = 0  # the amount that it was started with

    @classmethod
    def start(cls, now, unit, count, repeat, time_of_day):
        origin = {"hours": now.replace(minute=0)}.get(unit, now)
        origin = datetime.combine(now.date(), time_of_day) if unit in DATES else origin
        first = later(origin, unit, count, now.day)
        return cls(unit, first, 1 if unit == "schedule" else repeat, now.day, count=count)

    def go_on(self):
        """After a firing, a `fire` or a `skip`."""
        self.due = later(self.due, self.unit, self.repeat, self.day_of_month) if self.repeat else None
        self.number += 1
        self.end_if_over()

    def end_if_over(self):
        if self.due and (self.number > (self.times or self.number) or self.due > (self.until or self.due)):
            self.due = None

    def update(self, time=None, amount=None, **fields):
        """A new amount is tried only on a key that nothing but pauses have moved, and only a larger one."""
        vars(self).update(fields)
        if not self.repeat:
            self.times = self.until = None
        if time:
            self.due = datetime.combine(self.due.date(), time)
        if amount:
            self.due, self.count = later(self.due, self.unit, amount - self.count, self.day_of_month), amount
        self.end_if_over()

    def extend(self, unit, count):
        keeps_its_day = {unit, self.unit} <= {"months", "years"}
        self.due = later(self.due, unit, count, self.day_of_month if keeps_its_day else self.due.day)
        self.day_of_month = self.day_of_month if keeps_its_day else self.due.day
        self.is_extended = True

    def pause(self, now):
        self.paused = self.paused or now

    def resume(self, now):
        if self.paused and (due := self._resumed(self.paused, now)) > self.due:
            self.due, self.day_of_month = due, due.day
            self.end_if_over()
        self.paused = None

    def _resumed(self, paused, now):
        today = datetime.combine(now.date(), self.due.time())
        match self.unit:
            case "schedule":
                return next_on_the_schedule(now)
            case "hours" if not self.is_extended:
                return now.replace(minute=0) + (self.due - paused.replace(minute=0))
            case "minutes" | "hours" | "at":
                return now + (self.due - paused)
            case "working_hours" | "working_minutes":
                return add_open_time(now, open_time_between(paused, self.due))
            case "business_days":
                days = (paused.date() + n * DAY for n in range(1, (self.due.date() - paused.date()).days + 1))
                left = sum(map(is_worked, days))
                if left and self._is_yet_to_open(now) and not self._is_yet_to_open(paused):
                    left -= 1
                is_over = today <= now or not is_worked(now.date())
                return add_working_days(today, left or (self.due <= now and is_over))
        return today + ((self.due.date() - paused.date()).days or today <= now) * DAY

    def _is_yet_to_open(self, moment):
        return is_worked(moment.date()) and moment.time() < min(OPENS, self.due.time())
