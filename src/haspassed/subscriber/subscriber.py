"""The subscriber, as its user declares and runs it."""

import inspect
import logging
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, TypeAlias, TypedDict, Unpack, overload
from zoneinfo import ZoneInfo

from typing_extensions import TypeVar

from haspassed.deadlines import Calendar, During, Hours, Roll, check_count, find_rolling, listed_holidays
from haspassed.events.domain import Event
from haspassed.events.series import unit_series
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.names import check_name, check_text, register_subscriber
from haspassed.recurrence import (
    Recurrence,
    ambiguity_of,
    find_zone,
    parse_with_default,
    to_datetime,
    to_seconds,
)
from haspassed.signals import run_until_signal
from haspassed.stores import DEFAULT_PREFIX, StoreSetting
from haspassed.stores.store import Db, Result, blocking
from haspassed.subscriber import forecast
from haspassed.subscriber import history as past
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.decorators import Decorator, for_events, for_ticks
from haspassed.subscriber.events import outbox
from haspassed.subscriber.forecast import Upcoming
from haspassed.subscriber.handlers import (
    CountdownHandler,
    Declared,
    Missed,
    Timeout,
    check_length,
    check_seconds,
)
from haspassed.subscriber.history import Entry, Moment
from haspassed.subscriber.keys import calendars
from haspassed.subscriber.keys.countdowns import Countdown
from haspassed.subscriber.keys.counters import Counter
from haspassed.subscriber.keys.erasing import erase
from haspassed.subscriber.keys.keys import cancel, optional_text
from haspassed.subscriber.keys.listing import LONGEST_PAGE, Pending, make_query, pending
from haspassed.subscriber.keys.retries import Retry
from haspassed.subscriber.lifespan import Lifespan
from haspassed.subscriber.run import Call, current_run, tag_log_records
from haspassed.subscriber.runtime import Runtime
from haspassed.subscriber.view import View
from haspassed.subscriber.worker.work import Due

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

log = logging.getLogger("haspassed.subscriber")

_Event = TypeVar("_Event", bound=Tick)
_Around = TypeVar("_Around", bound=Callable[[Any], Iterator[object]])
_Data = TypeVar("_Data", default=Any)


class _Options(TypedDict, total=False):
    """Those of `countdown` that do not change its type."""

    zone: str | ZoneInfo | None
    timeout: Timeout
    concurrency: int | None
    retry: Retry | None
    missed: Missed
    rate: str | None
    during: Hours | Calendar | None
    after: "After"


class Subscriber:
    """A service's handlers and countdowns, and their state. Nothing is opened until it is used.

    `zone` is where its days end. `store` is a SQLAlchemy URL or engine (SQLite, PostgreSQL), "memory://" or
    "django://default". `simulated`, by default the variable HASPASSED_SIMULATED, makes it follow a fake
    clock. `grace` is the seconds that running work has at a stop. `history` is how long past runs are kept,
    and of a tick handler's only the latest `kept_runs`. With `in_step`, work waits until the services that
    publish to this one have got as far.

    Every decorator takes an async or a plain function; a plain one runs in a thread. One with a `db`
    parameter gets a session whose writes commit with its progress. State is kept under `name`, by default
    the function's. `missed="latest"` runs only the last of several missed ticks. `timeout` is in seconds.
    With `concurrency`, up to so many pieces of a handler's work run at once in each replica, beside the rest.
    With `during`, such as "08:00-21:00" or a calendar, work that would start outside those hours waits.
    With `after`, which names subscribers or this one's countdowns, it waits until their earlier work is done.
    """

    def __init__(
        self,
        name: str,
        *,
        zone: str | ZoneInfo,
        store: "StoreSetting | None" = None,
        simulated: bool | None = None,
        table_prefix: str = DEFAULT_PREFIX,
        grace: float | timedelta = 5,
        kept_runs: int = 100,
        history: str | timedelta = "90d",
        in_step: bool = True,
    ) -> None:
        self._declared = Declared(
            register_subscriber(name), find_zone(zone).name, kept_runs, history, in_step
        )
        self._access = StoreAccess(self.name, store, table_prefix, simulated)
        self._runtime = Runtime(self._declared, self._access, check_seconds("grace", grace))
        tag_log_records()

    @property
    def name(self) -> str:
        """Names its queue and its state. Replicas share it."""
        return self._declared.subscriber

    @property
    def zone(self) -> str:
        """The IANA zone of every handler and countdown that names no other."""
        return self._declared.zone

    def on(
        self,
        event: type[_Event],
        *,
        zone: str | ZoneInfo | None = None,
        missed: Missed = "all",
        timeout: Timeout = None,
        name: str | None = None,
        concurrency: int | None = None,
        retry: Retry | None = None,
        during: Hours | Calendar | None = None,
        after: "After" = (),
    ) -> Decorator[_Event]:
        """Call a function on every tick of a unit."""
        series = unit_series(unit_of_event(event), self._zone_or(zone))
        return for_ticks(
            self._declared,
            series.recurrence,
            1,
            missed,
            timeout,
            name,
            concurrency,
            retry,
            during,
            self._named(after),
        )

    def every(
        self,
        n: int,
        event: type[_Event],
        *,
        zone: str | ZoneInfo | None = None,
        missed: Missed = "all",
        timeout: Timeout = None,
        name: str | None = None,
        concurrency: int | None = None,
        retry: Retry | None = None,
        during: Hours | Calendar | None = None,
        after: "After" = (),
    ) -> Decorator[_Event]:
        """Call a function on its n-th tick of a unit, its 2n-th, and so on."""
        series = unit_series(unit_of_event(event), self._zone_or(zone))
        return for_ticks(
            self._declared,
            series.recurrence,
            n,
            missed,
            timeout,
            name,
            concurrency,
            retry,
            during,
            self._named(after),
        )

    def schedule(
        self,
        declaration: str | Recurrence,
        *,
        zone: str | ZoneInfo | None = None,
        missed: Missed = "all",
        timeout: Timeout = None,
        name: str | None = None,
        concurrency: int | None = None,
        retry: Retry | None = None,
        during: Hours | Calendar | None = None,
        after: "After" = (),
        dialect: str | None = None,
        calendar: Calendar | str | None = None,
        roll: Roll | None = None,
    ) -> Decorator[Tick]:
        """Call a function at each instant of a recurrence. The clock need not publish it.

        `dialect` names the tool for which a cron expression was written: "quartz" or "spring". With a
        `calendar`, an instant on a date that is not worked is skipped, or with `roll` moves to the
        "previous" or "next" working date.
        """
        days, roll = find_rolling(calendar, roll, self._declared.calendars)
        if dialect is not None and isinstance(declaration, Recurrence):
            raise TypeError("a Recurrence has been read already: give dialect= to Recurrence.parse")
        if zone is not None:
            recurrence = Recurrence.parse(str(declaration), zone=self._zone_or(zone), dialect=dialect)
        elif isinstance(declaration, Recurrence):
            recurrence = declaration
        else:
            recurrence = parse_with_default(declaration, days.zone if days else self.zone, dialect)
        if warning := ambiguity_of(recurrence):
            log.warning("%s: %s", self.name, warning)
        return for_ticks(
            self._declared,
            recurrence,
            1,
            missed,
            timeout,
            name,
            concurrency,
            retry,
            during,
            self._named(after),
            days,
            roll,
        )

    @overload
    def countdown(  # type: ignore[overload-overlap]
        self, name: str, *, batch: None = None, payload_type: type[_Data], **options: Unpack[_Options]
    ) -> Callable[[Callable[Concatenate[Due[_Data], ...], object]], Countdown[_Data]]: ...

    @overload
    def countdown(  # type: ignore[overload-overlap]
        self, name: str, *, batch: int, payload_type: type[_Data], **options: Unpack[_Options]
    ) -> Callable[[Callable[Concatenate[list[Due[_Data]], ...], object]], Countdown[_Data]]: ...

    @overload
    def countdown(
        self, name: str, *, batch: None = None, payload_type: object = None, **options: Unpack[_Options]
    ) -> Callable[[Callable[Concatenate[Due[_Data], ...], object]], Countdown[_Data]]: ...

    @overload
    def countdown(
        self, name: str, *, batch: int, payload_type: object = None, **options: Unpack[_Options]
    ) -> Callable[[Callable[Concatenate[list[Due[_Data]], ...], object]], Countdown[_Data]]: ...

    def countdown(
        self,
        name: str,
        *,
        zone: str | ZoneInfo | None = None,
        timeout: Timeout = None,
        batch: int | None = None,
        concurrency: int | None = None,
        retry: Retry | None = None,
        missed: Missed = "all",
        payload_type: Any = None,
        rate: str | None = None,
        during: Hours | Calendar | None = None,
        after: "After" = (),
    ) -> Callable[[Callable[..., object]], Countdown]:
        """Turn a function into a Countdown. With `batch` it takes a list of up to that many Dues.

        `retry` says what to do about errors that are expected. Any other is retried until it succeeds.
        `payload_type` is any type that pydantic knows: a payload is checked at `start`, and comes back as it.
        `rate`, such as "25/s", limits how many runs start, over all replicas.
        """
        if callable(name):
            raise TypeError('a countdown needs a name: write @subscriber.countdown("expiry")')
        its_zone = self._zone_or(zone)

        def declare(function: Callable[..., object]) -> Countdown:
            handler = CountdownHandler(
                name,
                function,
                timeout,
                concurrency,
                batch=batch,
                retry=retry,
                missed=missed,
                payload_type=payload_type,
                zone=its_zone,
                during=None if during is None else During(during, self._declared.calendars),
                rate=rate,
                after=self._named(after),
            )
            self._declared.add(handler)
            return Countdown(self._access, handler, self._declared.calendars)

        return declare

    def counter(self, name: str, *, zone: str | ZoneInfo | None = None) -> Counter:
        """Make a Counter."""
        counter = Counter(self._access, name, self._zone_or(zone), self._declared.calendars)
        self._declared.add(name)
        return counter

    def calendar(
        self,
        name: str,
        *,
        zone: str | ZoneInfo | None = None,
        weekend: str | Iterable[str] | None = None,
        hours: Hours | None = None,
        holidays: Container[date] | None = None,
    ) -> Calendar:
        """Declare working dates and opening hours. Keys store the name. See `Calendar`."""
        calendar = Calendar(name, zone=self._zone_or(zone), weekend=weekend, hours=hours, holidays=holidays)
        if self._declared.calendars.setdefault(name, calendar) is not calendar:
            raise ValueError(
                f"subscriber {self.name!r} already has a calendar named {name!r}: choose another"
            )
        return calendar

    async def set_calendar(
        self,
        name: str,
        *,
        zone: str | ZoneInfo | None = None,
        weekend: str | Iterable[str] | None = None,
        hours: Hours | None = None,
        holidays: Collection[date | str] | None = None,
        db: "Db | None" = None,
    ) -> None:
        """Store a calendar, or replace the one that is stored under this name. Every process sees it.

        Its keys are counted again, earlier or later. `calendar=` takes its name.
        """
        days, declared = listed_holidays(holidays), self._declared.calendars
        calendar = Calendar(name, zone=self._zone_or(zone), weekend=weekend, hours=hours, holidays=days)
        if name in declared:
            raise ValueError(f"calendar {name!r} is declared in the code: store this one under another name")
        now = to_seconds(await self._access.now(db))
        change = partial(calendars.store, calendars.as_row(calendar), declared, now)
        await self._access.write(Call(self.name, None, (), None, change, sets_a_calendar=True), db)

    set_calendar_sync = blocking(set_calendar)

    async def pending(
        self,
        *,
        countdown: Countdown | str | None = None,
        group: str | None = None,
        state: str | None = None,
        before: datetime | str | None = None,
        limit: int = 1000,
        after: Pending | None = None,
        db: "Db | None" = None,
    ) -> list[Pending]:
        """Live keys by due instant, over all countdowns. `after` is the last one of the page before."""
        query = make_query(self._declared, _name_of(countdown), group, state, before, limit, after)
        return await self._access.read(partial(pending, query, self.name), db)

    async def cancel(self, *, group: str, db: "Db | None" = None) -> int:
        """Remove a group's keys from every countdown and counter, declared here or not. Returns how many."""
        return await cancel(self._access, None, None, check_text("group", group), db)

    async def erase(self, *, key: str | None = None, group: str | None = None, db: "Db | None" = None) -> int:
        """Remove a key from every countdown and counter, or a group's keys. Returns how many were live.

        Their history goes too, and so do the events whose subject they are.
        """
        if (key is None) == (group is None):
            raise TypeError("give erase key= or group=, and not both")
        return await erase(self._access, optional_text("key", key), optional_text("group", group), db)

    async def history(
        self,
        *,
        name: Countdown | str | None = None,
        key: str | None = None,
        group: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int = 1000,
        after: Entry | None = None,
    ) -> list[Entry]:
        """The attempts that have ended and the changes that operators have made, the oldest first.

        `key` also finds the events whose subject it is. `since` and `until` are both included, and say when
        it happened. `after` is the last entry of the page before.
        """
        query = past.make_query(self.zone, _name_of(name), key, group, since, until, limit, after)
        return await self._view(partial(past.find, query, limit))

    async def upcoming(
        self,
        within: str | timedelta = "365d",
        *,
        name: Countdown | str | None = None,
        key: str | None = None,
        group: str | None = None,
        limit: int = 1000,
    ) -> list[Upcoming]:
        """The ticks and firings that are still to run, with every repeat. What is overdue comes first."""
        only = _name_of(name), optional_text("key", key), optional_text("group", group)
        seconds, limit = check_length("within", within), check_count("limit", limit, LONGEST_PAGE)
        return await self._view(partial(forecast.upcoming, seconds, *only, limit))

    pending_sync = blocking(pending)
    cancel_sync = blocking(cancel)
    erase_sync = blocking(erase)
    history_sync = blocking(history)
    upcoming_sync = blocking(upcoming)

    @overload
    def on_event(
        self, type: str, *, data: type[_Data], timeout: Timeout = None, name: str | None = None
    ) -> Decorator[Event[_Data]]: ...

    @overload
    def on_event(
        self, type: str, *, data: object = None, timeout: Timeout = None, name: str | None = None
    ) -> Decorator[Event]: ...

    def on_event(
        self, type: str, *, data: Any = None, timeout: Timeout = None, name: str | None = None
    ) -> Decorator[Event]:
        """Call a function on each event of a type. With `data`, a pydantic model, `event.data` is one."""
        return for_events(self._declared, type, data, timeout, name)

    async def publish(
        self, type: str, data: object = None, *, subject: str | None = None, db: "Db | None" = None
    ) -> None:
        """Tell the services that handle this type. `data` is JSON or a pydantic model.

        The event commits with the handler that this is called in, or with `db`, and is sent afterwards.
        A receiver runs the events and keys of one `subject` in order. By default that is the key, or the
        event's subject, that the calling handler is running.
        """
        await outbox.publish(self._access, type, data, subject, db, self._runtime.expect_events)

    publish_sync = blocking(publish)

    async def now(self, *, actual: bool = False) -> datetime:
        """The time for domain code, in UTC.

        In a handler it is that work's instant. Elsewhere, and with `actual`, it is the fake clock's time if
        the store follows one, and otherwise the host's.
        """
        if not actual and (run := current_run()):
            return to_datetime(run.work.now)
        return await self._access.now(actual=True)

    now_sync = blocking(now)

    async def run(self, broker: str | None = None, *, exchange: str | None = None) -> None:
        """Follow the clock until cancelled, through any loss of the broker or the database.

        `broker` and `exchange` default to HASPASSED_BROKER and HASPASSED_EXCHANGE, and that to "haspassed".
        The URL may also be in a file that HASPASSED_BROKER_FILE names.
        With "local://" it needs no RabbitMQ, and follows the host's time.
        """
        await self._runtime.make_service(broker, exchange).run()

    def run_sync(self, broker: str | None = None, *, exchange: str | None = None) -> None:
        """`run`, until SIGTERM or SIGINT."""
        run_until_signal(self.run(broker, exchange=exchange))

    def lifespan(self, broker: str | None = None, *, exchange: str | None = None) -> Lifespan:
        """`run` in the background: `FastAPI(lifespan=...)`, or `async with` in a lifespan of your own.

        Under a FakeClock in this process it does nothing.
        """
        return Lifespan(lambda: None if self._access.lent else self._runtime.make_service(broker, exchange))

    def around(self, function: _Around) -> _Around:
        """Have a generator function surround each call of a handler. It is given the run, and yields once.

        The run has `name`, `key`, `id`, `at`, `attempt` and `part`. A handler's error is raised at the yield.
        """
        is_generator = inspect.isgeneratorfunction(function)
        if not is_generator:
            raise TypeError(
                "around takes a plain function, not an async one, that takes the run and yields once"
            )
        self._declared.arounds.append(contextmanager(function))
        return function

    def metrics(self) -> "Collector":
        """Lag, overdue countdowns, failures and durations, for a Prometheus registry's `register`."""
        from haspassed.subscriber.metrics import SubscriberMetrics

        return SubscriberMetrics(self._runtime)

    async def _view(self, query: Callable[[View], Result]) -> Result:
        return await self._access.read(lambda _, tx: query(View(self._declared, tx)), None)

    def _zone_or(self, zone: str | ZoneInfo | None) -> str:
        return self.zone if zone is None else find_zone(zone).name

    def _named(self, after: "After") -> tuple[str, ...]:
        listed = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
        return tuple(map(self._awaited_name, listed))

    def _awaited_name(self, awaited: "Countdown | Subscriber | str") -> str:
        handlers = self._declared.handlers.by_name
        if isinstance(awaited, Countdown):
            if handlers.get(awaited._name) is not awaited._handler:
                raise ValueError(
                    f"after= names {awaited._name!r} of another subscriber: name that subscriber"
                )
            return awaited._name
        if not isinstance(awaited, Subscriber | str):
            raise TypeError(f"after= takes countdowns, subscribers and their names, and not {awaited!r:.80}")
        if isinstance(awaited, str) and awaited in handlers:
            return awaited
        name = awaited.name if isinstance(awaited, Subscriber) else check_name("after=", awaited)
        if name == self.name:
            raise ValueError(f"after= names {name!r} itself: name the countdowns that are to come first")
        if isinstance(awaited, Subscriber):
            self._declared.named_in_after.add(name)
        return name


After: TypeAlias = "Countdown | Subscriber | str | Iterable[Countdown | Subscriber | str]"


def _name_of(handler: Countdown | str | None) -> str | None:
    return handler._name if isinstance(handler, Countdown) else handler


def runtime_of(subscriber: Subscriber) -> Runtime:
    """For haspassed's other packages: the commands, the admin, the dashboard and the fake clock."""
    return subscriber._runtime
