"""The public Subscriber class."""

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
from haspassed.names import as_list, check_name, check_text, register_subscriber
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
    """The options of `countdown` that do not affect its overloads."""

    zone: str | ZoneInfo | None
    timeout: Timeout
    concurrency: int | None
    retry: Retry | None
    missed: Missed
    rate: str | None
    during: Hours | Calendar | None
    after: "After"


class Subscriber:
    """A service's handlers, countdowns and their stored state. Nothing is opened until it is first used.

    `zone` is the time zone in which its days end. `store` is a SQLAlchemy URL or engine (SQLite, PostgreSQL),
    "memory://" or "django://default". `simulated` makes it follow a fake clock, and defaults to the variable
    HASPASSED_SIMULATED. `grace` is how many seconds running work has to finish at shutdown. `history` is how
    long past runs are kept; a tick handler keeps only its latest `kept_runs`. With `in_step`, work waits
    until the services that publish to this one have reached the same instant.

    Handlers can be async or plain functions. A plain function runs in a thread. A handler with a `db`
    parameter receives a session, whose writes commit together with the record that the work is done.

    Options of the decorators:

    - `name`: the name under which the handler's state is stored. The default is the function's name.
    - `missed`: with "latest", only the last of several missed ticks runs.
    - `timeout`: how long one call may take, in seconds or as a timedelta.
    - `concurrency`: how many of the handler's runs each replica may have at once, alongside other work.
    - `during`: hours such as "08:00-21:00", or a calendar. Work that would start outside them waits.
    - `after`: other subscribers, or this subscriber's countdowns, whose earlier work must finish first.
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
        """The name of the subscriber's queue and stored state. All of its replicas have the same name."""
        return self._declared.subscriber

    @property
    def zone(self) -> str:
        """The IANA time zone for handlers and countdowns that do not set their own."""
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
        """Call the decorated function on every tick of `event`, such as DayHasPassed."""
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
        """Call the decorated function on every `n`-th tick of `event`."""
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
        """Call the decorated function on a schedule, such as a cron expression.

        The clock does not need to publish this schedule. `dialect` names the tool that a cron expression was
        written for: "quartz" or "spring". With a `calendar`, a run on a non-working date is skipped, or
        `roll` moves it to the "previous" or "next" working date.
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
        """Turn the decorated function into a Countdown. The function receives a Due when a key fires.

        With `batch`, it receives a list of up to that many Dues. `retry` handles the errors that you expect;
        after any other error the key is retried until it succeeds. `payload_type` is any type that pydantic
        supports: `start` checks the payload, and the handler receives it as that type. `rate`, such as
        "25/s", limits how often runs start, across all replicas.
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
        """Declare a Counter, whose keys count the ticks since they were started."""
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
        """Declare a calendar of working dates and opening hours. Keys store only its name. See `Calendar`."""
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
        """Save a calendar in the store, replacing any of the same name. Every process sees it.

        Pass its name as `calendar=` to use it. The deadlines of keys that already use it are recalculated,
        and may move earlier or later.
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
        """Return the live keys of all countdowns that match the filters, the earliest due first.

        For the next page, pass the last item of this page as `after`.
        """
        query = make_query(self._declared, _name_of(countdown), group, state, before, limit, after)
        return await self._access.read(partial(pending, query, self.name), db)

    async def cancel(self, *, group: str, db: "Db | None" = None) -> int:
        """Remove a group's keys from every countdown and counter, declared here or not. Return how many."""
        return await cancel(self._access, None, None, check_text("group", group), db)

    async def erase(self, *, key: str | None = None, group: str | None = None, db: "Db | None" = None) -> int:
        """Remove a key, or a group's keys, from every countdown and counter. Return how many were live.

        Unlike `cancel`, this also deletes the keys' history, and the events that have them as their subject.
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
        """Return finished attempts and operators' changes, the oldest first.

        `key` also matches events with that subject. `since` and `until` are inclusive, and refer to when an
        entry happened, not when it was due. For the next page, pass the last entry of this page as `after`.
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
        """Return the ticks and firings that will run `within` a time from now, including every repeat.

        Overdue work comes first.
        """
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
        """Call the decorated function on each event of a type.

        If `data` is a pydantic model, `event.data` is an instance of that model.
        """
        return for_events(self._declared, type, data, timeout, name)

    async def publish(
        self, type: str, data: object = None, *, subject: str | None = None, db: "Db | None" = None
    ) -> None:
        """Publish an event to the services that handle this type. `data` is JSON or a pydantic model.

        The event commits with the calling handler, or with `db`, and is sent after the commit. A receiver
        runs the events and keys of one `subject` in order. In a handler, `subject` defaults to the key that
        is firing, or to the subject of the event being handled.
        """
        await outbox.publish(self._access, type, data, subject, db, self._runtime.expect_events)

    publish_sync = blocking(publish)

    async def now(self, *, actual: bool = False) -> datetime:
        """Return the current time for application code, in UTC.

        In a handler, this is the instant of the work being run. Elsewhere, or with `actual`, it is the fake
        clock's time if the store follows one, and otherwise the host's time.
        """
        if not actual and (run := current_run()):
            return to_datetime(run.work.now)
        return await self._access.now(actual=True)

    now_sync = blocking(now)

    async def run(self, broker: str | None = None, *, exchange: str | None = None) -> None:
        """Run the handlers until cancelled. Reconnect if the broker or the database is lost.

        `broker` defaults to HASPASSED_BROKER, or to the URL in the file that HASPASSED_BROKER_FILE names.
        `exchange` defaults to HASPASSED_EXCHANGE, or else "haspassed". With the broker "local://", the
        subscriber follows the host's time and needs no RabbitMQ.
        """
        await self._runtime.make_service(broker, exchange).run()

    def run_sync(self, broker: str | None = None, *, exchange: str | None = None) -> None:
        """Like `run`, but block until SIGTERM or SIGINT."""
        run_until_signal(self.run(broker, exchange=exchange))

    def lifespan(self, broker: str | None = None, *, exchange: str | None = None) -> Lifespan:
        """Return a context manager that runs the subscriber in the background.

        Pass it as `FastAPI(lifespan=...)`, or use `async with` in your own lifespan. It does nothing while
        the subscriber follows a FakeClock in this process.
        """
        return Lifespan(lambda: None if self._access.lent else self._runtime.make_service(broker, exchange))

    def around(self, function: _Around) -> _Around:
        """Wrap every handler call in the decorated generator function, which takes a RunInfo and yields once.

        The handler runs at the yield, and any error of the handler is raised there.
        """
        is_generator = inspect.isgeneratorfunction(function)
        if not is_generator:
            raise TypeError(
                "around takes a plain function, not an async one, that takes the run and yields once"
            )
        self._declared.arounds.append(contextmanager(function))
        return function

    def metrics(self) -> "Collector":
        """Return a collector of lag, overdue keys, failures and durations, to `register` with Prometheus."""
        from haspassed.subscriber.metrics import SubscriberMetrics

        return SubscriberMetrics(self._runtime)

    async def _view(self, query: Callable[[View], Result]) -> Result:
        return await self._access.read(lambda _, tx: query(View(self._declared, tx)), None)

    def _zone_or(self, zone: str | ZoneInfo | None) -> str:
        return self.zone if zone is None else find_zone(zone).name

    def _named(self, after: "After") -> tuple[str, ...]:
        return tuple(map(self._awaited_name, as_list(after)))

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
    """Return a subscriber's internals, for the commands, the admin, the dashboard and the fake clock."""
    return subscriber._runtime
