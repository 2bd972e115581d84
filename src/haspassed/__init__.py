"""The passage of time as events. These names are public, with those of `haspassed.testing` and `.alembic`."""

from haspassed.deadlines import Calendar, Start
from haspassed.events.domain import Event
from haspassed.events.ticks import (
    DayHasPassed,
    HourHasPassed,
    MinuteHasPassed,
    MonthHasPassed,
    QuarterHasPassed,
    SecondHasPassed,
    Tick,
    WeekHasPassed,
    YearHasPassed,
)
from haspassed.recurrence import Recurrence, RecurrenceError
from haspassed.subscriber.keys.countdowns import Countdown
from haspassed.subscriber.keys.counters import Counter
from haspassed.subscriber.keys.listing import Pending
from haspassed.subscriber.keys.retries import Retry
from haspassed.subscriber.later import Later
from haspassed.subscriber.subscriber import Subscriber
from haspassed.subscriber.worker.work import Due

__all__ = [
    "Calendar",
    "Countdown",
    "Counter",
    "DayHasPassed",
    "Due",
    "Event",
    "HourHasPassed",
    "Later",
    "MinuteHasPassed",
    "MonthHasPassed",
    "Pending",
    "QuarterHasPassed",
    "Recurrence",
    "RecurrenceError",
    "Retry",
    "SecondHasPassed",
    "Start",
    "Subscriber",
    "Tick",
    "WeekHasPassed",
    "YearHasPassed",
]
