"""A subscriber's declared handlers, and the checks on their options."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal
from weakref import WeakSet

from pydantic import TypeAdapter

from haspassed.deadlines import Calendar, During, check_count, check_it_runs
from haspassed.names import NAME_PATTERN, check_text
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT, parse_duration
from haspassed.stores.records import Kind
from haspassed.subscriber.keys.payloads import Payloads
from haspassed.subscriber.keys.retries import CheckedRetry, Retry
from haspassed.subscriber.rates import Rate, read_rate
from haspassed.subscriber.ticks.schedules import Schedule
from haspassed.subscriber.tracing import Around

Missed = Literal["all", "latest"]
Timeout = float | timedelta | None

LARGEST_EVERY = 1_000_000
LARGEST_BATCH = 10_000
LARGEST_CONCURRENCY = 1000
LONGEST_LOG = 100_000

OUTBOX = "haspassed:outbox"  # the name under which unsent events are shown

# Only parameter names are needed. Evaluating annotations could fail on names that were never imported.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    import annotationlib

    _UNEVALUATED = {"annotation_format": annotationlib.Format.STRING}


class Function:
    """A user's function, and how to call it."""

    def __init__(self, name: str, call: Callable[..., Any]) -> None:
        called = (call, type(call).__call__)
        if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in called):
            raise TypeError(f"handler {name!r} is a generator, whose body would never run: remove its yield")
        signature = inspect.signature(call, **_UNEVALUATED)
        self.call = call
        self.takes_db = "db" in signature.parameters
        # A sync wrapper runs in a thread, as it may block. But with `db`, the kind of session must match the
        # function inside the wrapper.
        inner = [inspect.unwrap(call)] if self.takes_db else []
        self.is_async = any(map(inspect.iscoroutinefunction, [*called, *inner]))
        try:
            signature.bind(None, **({"db": None} if self.takes_db else {}))
        except TypeError:
            raise TypeError(f"handler {name!r} must take its event and, if it wants one, `db`") from None


class Handler:
    kind: Kind
    zone: str | None = None
    retry: CheckedRetry | None = None
    then: Function | None = None
    each: Function | None = None
    batch: int | None = None
    during: During | None = None
    rate: Rate | None = None
    after: tuple[str, ...] = ()  # names of this subscriber's handlers, or else of other subscribers

    def __init__(
        self, name: str, call: Callable[..., Any], timeout: Timeout, concurrency: int | None, missed: Missed
    ) -> None:
        if missed not in ("all", "latest"):
            raise ValueError(f'missed={missed!r} of {name!r} must be "all" or "latest"')
        self.name = name
        self.only_latest = missed == "latest"
        self.timeout = None if timeout is None else check_seconds(f"timeout of {name!r}", timeout)
        if self.timeout == 0:
            raise ValueError(f"timeout {timeout!r} of {name!r} must be seconds or a timedelta, above zero")
        self.function = Function(name, call)
        self.concurrency = concurrency
        if concurrency is not None:
            check_count("concurrency", concurrency, LARGEST_CONCURRENCY)

    @property
    def functions(self) -> list[Function]:
        return [each for each in (self.function, self.then, self.each) if each]

    @property
    def takes_db(self) -> bool:
        return any(each.takes_db for each in self.functions)

    def _expect(self, retry: Retry | None) -> None:
        if retry is not None:
            self.retry = CheckedRetry(retry)
            self.then = None if retry.then is None else Function(f"then= of {self.name}", retry.then)
            self.each = None if retry.each is None else Function(f"each= of {self.name}", retry.each)


class TickHandler(Handler):
    kind = "tick"
    zone: str

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        timeout: Timeout,
        concurrency: int | None,
        *,
        schedule: Schedule,
        missed: Missed,
        retry: Retry | None = None,
        during: During | None = None,
        after: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name, call, timeout, concurrency, missed)
        self._expect(retry)
        self.after = after
        self.during = during
        if concurrency not in (None, 1):
            raise ValueError(
                f"concurrency={concurrency} of {name!r} must be 1: a handler's ticks run in order. "
                "To share its work out, have it start countdowns"
            )
        if schedule.calendar:
            check_it_runs(schedule.series, schedule.calendar, schedule.roll)
        self.schedule = schedule
        self.series = schedule.series
        self.zone = schedule.series.zone.name
        self.every = check_count("every", schedule.every, LARGEST_EVERY)


class CountdownHandler(Handler):
    kind = "key"
    zone: str

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        timeout: Timeout,
        concurrency: int | None,
        *,
        batch: int | None,
        retry: Retry | None,
        missed: Missed = "all",
        payload_type: Any = None,
        zone: str = "UTC",
        during: During | None = None,
        rate: str | None = None,
        after: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name, call, timeout, concurrency, missed)
        self.after = after
        self.zone = zone
        self.payloads = Payloads(payload_type)
        self.batch = None if batch is None else check_count("batch", batch, LARGEST_BATCH)
        self._expect(retry)
        self.during = during
        self.rate = None if rate is None else read_rate(rate)
        if self.rate and concurrency is None:
            raise ValueError(
                f"rate={rate!r} of {name!r} would hold back all other work: give it concurrency= too, "
                "even if that is 1"
            )


class EventHandler(Handler):
    kind = "event"

    def __init__(
        self, name: str, call: Callable[..., Any], timeout: Timeout, *, event_type: str, data: Any
    ) -> None:
        super().__init__(name, call, timeout, None, "all")
        self.type = event_type
        self.data = None if data is None else TypeAdapter[Any](data)


class Declared:
    """Everything that one subscriber has declared. A running worker also sees later additions."""

    def __init__(
        self, subscriber: str, zone: str, kept_runs: int, history: str | timedelta, in_step: bool
    ) -> None:
        self.in_step = in_step
        self.subscriber = subscriber
        self.zone = zone
        self.kept_runs = check_count("kept_runs", kept_runs, LONGEST_LOG)
        self.history = check_length("history", history)
        self.calendars: dict[str, Calendar] = {}
        self.counters: list[str] = []
        self.arounds: list[Around] = []
        self.named_in_after: set[str] = set()  # subscribers that `after=` was given as objects, not as names
        self.handlers = Handlers((), ())
        DECLARED.add(self)

    @property
    def names(self) -> list[str]:
        return [*self.handlers.by_name, *self.counters]

    def zone_of(self, name: str) -> str:
        handler = self.handlers.by_name.get(name)
        return (handler and handler.zone) or self.zone

    def without_a_handler(self, positions: Iterable[str], with_keys: Iterable[str]) -> list[str]:
        """Return the names whose stored state has no handler of the right kind.

        A position needs a tick handler. Keys need a countdown, a counter or an event handler.
        """
        ticks = {each.name for each in self.handlers.ticks}
        return sorted({*positions} - ticks | {*with_keys} - ({*self.names} - ticks))

    def add(self, item: TickHandler | CountdownHandler | EventHandler | str) -> None:
        name = check_text("a name", item if isinstance(item, str) else item.name)
        if name == OUTBOX:
            raise ValueError(f"the name {name!r} is haspassed's own: choose another")
        if name in self.names:
            raise ValueError(
                f"subscriber {self.subscriber!r} already has something named {name!r}: "
                "state is kept by name, so give this one another with name="
            )
        if not isinstance(item, str) and (both := self.named_in_after & {name, *self.handlers.by_name}):
            raise ValueError(
                f"after= names the subscriber {min(both)!r}, and a handler here has that name too: "
                "give the handler another with name="
            )
        ticks, countdowns, events = self.handlers.ticks, self.handlers.countdowns, self.handlers.events
        if isinstance(item, str):
            self.counters.append(item)
        elif isinstance(item, EventHandler):
            self.handlers = Handlers(ticks, countdowns, (*events, item))
        elif isinstance(item, CountdownHandler):
            self.handlers = Handlers(ticks, (*countdowns, item), events)
        else:
            self.handlers = Handlers(
                tuple(sorted([*ticks, item], key=lambda each: each.series.rank)), countdowns, events
            )


DECLARED: WeakSet[Declared] = WeakSet()  # of every subscriber in this process


class Handlers:
    """A subscriber's handlers, in the order in which they run when they are due at the same instant."""

    def __init__(
        self,
        ticks: tuple[TickHandler, ...],
        countdowns: tuple[CountdownHandler, ...],
        events: tuple[EventHandler, ...] = (),
    ) -> None:
        self.ticks = ticks
        self.countdowns = countdowns
        self.all: tuple[Handler, ...] = (*ticks, *countdowns, *events)
        self.events = events
        self.by_name = {handler.name: handler for handler in self.all}
        self.countdown_names = tuple(handler.name for handler in countdowns)
        self.event_names = tuple(handler.name for handler in events)
        self.concurrent = frozenset(handler.name for handler in self.all if handler.concurrency)
        self.has_after = any(handler.after for handler in self.all)
        names = {name for handler in self.all for name in handler.after} - self.by_name.keys()
        self.awaited = frozenset(name for name in names if re.fullmatch(NAME_PATTERN, name))  # subscribers

    def of_event(self, event_type: str) -> list[str]:
        return [handler.name for handler in self.events if handler.type == event_type]


def check_length(what: str, given: str | timedelta) -> int:
    """Check a duration such as "90d", and return it in seconds."""
    if not isinstance(given, str | timedelta):
        raise TypeError(f'{what}={given!r} has no unit: write "90d", or give a timedelta')
    try:
        length = parse_duration(given) if isinstance(given, str) else given
    except ValueError as error:
        raise ValueError(f"{what}=: {error}") from None
    if length < timedelta(0):
        raise ValueError(f"{what}={given!r} must be zero or more")
    return min(int(length.total_seconds()), LAST_INSTANT - FIRST_INSTANT)


def check_seconds(what: str, value: float | timedelta) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise ValueError(f"the {what} is {value!r}, and must be seconds or a timedelta, zero or more")
    return seconds
