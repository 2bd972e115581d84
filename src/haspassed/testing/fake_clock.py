"""The fake clock."""

import functools
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import ExitStack
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self

from haspassed import host
from haspassed.deadlines import check_count, months_later
from haspassed.events.domain import Event
from haspassed.events.series import choose_series, unit_series
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.names import as_list, is_local, register_subscriber, suggest
from haspassed.recurrence import (
    find_zone,
    format_instant,
    parse_duration,
    parse_instant,
    to_datetime,
    to_seconds,
)
from haspassed.stepping.faults import Faults
from haspassed.stepping.link import Link
from haspassed.stepping.stepper import Stepper
from haspassed.stores import StoreSetting
from haspassed.subscriber.subscriber import Subscriber
from haspassed.testing.history import Ran
from haspassed.testing.local import LocalLink, Only
from haspassed.testing.patching import patched_time
from haspassed.testing.portal import Portal
from haspassed.testing.recording import check_recording, read_recording

_Arguments = ParamSpec("_Arguments")

# The clock that was entered last, whose history the pytest plugin shows under a failed test.
LATEST: "deque[FakeClock]" = deque(maxlen=1)


def _blocking(
    call: Callable[Concatenate["FakeClock", _Arguments], Coroutine[Any, Any, None]],
) -> Callable[Concatenate["FakeClock", _Arguments], None]:
    @functools.wraps(call)
    def twin(clock: "FakeClock", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        if clock._portal is None:
            raise RuntimeError(f"{call.__name__}_sync needs a clock entered with a plain `with`")
        clock._portal.call(call(clock, *args, **kwargs))

    return twin


class FakeClock:
    """Moves subscribers through time, in step. Enter it with `async with`, or with a plain `with`.

    Give it subscribers of this process, which get a fresh store (or `store`) until it is left; or give
    it a `broker`, and in `wait_for` the names of simulated subscribers that run elsewhere.

    Without `start` it resumes where the subscribers are, or else begins at the host's time. `zone` and
    `units` choose the ticks that it sends. `settle` is called, and awaited, after each step with work.
    `timeout` is how many seconds a subscriber on the broker has to answer. With `patch_time`,
    `datetime.now()` and `time.time()` follow it in this process. With `only`, which lists handlers or their
    names, no others run.

    Every call returns once all work has committed and no event is in flight, or raises HandlerFailed.
    """

    def __init__(
        self,
        *subscribers: Subscriber,
        start: datetime | str | None = None,
        store: "StoreSetting | None" = None,
        broker: str | None = None,
        exchange: str = "haspassed",
        wait_for: str | Iterable[str] = (),
        zone: str | Iterable[str] | None = None,
        units: str | Iterable[str] | None = None,
        settle: Callable[[], object] | None = None,
        faults: Faults | None = None,
        timeout: float = 30,
        patch_time: bool = False,
        only: Only | None = None,
    ) -> None:
        if broker and is_local(broker):
            raise ValueError(
                "local:// is the host's own time, which nothing can move: "
                "a fake clock needs the URL of a RabbitMQ, or else subscribers in its own process"
            )
        self._wait_for = [register_subscriber(name) for name in _listed(wait_for)]
        if not all(isinstance(each, Subscriber) for each in subscribers):
            raise TypeError("FakeClock takes Subscribers as separate arguments, and the rest by keyword")
        if (subscribers or store is not None) if broker else self._wait_for:
            raise TypeError("give FakeClock subscribers (and store=), or else broker= (and wait_for=)")
        if len({each.name for each in subscribers}) < len(subscribers):
            raise ValueError("two of the subscribers have one name, and would share their state")
        if broker and only is not None:
            raise TypeError("only= needs subscribers of this process, and not broker=")
        self._only = None if only is None else as_list(only)
        self._subscribers = subscribers
        self._store = store
        self._broker = broker
        self._exchange = exchange
        self._timeout = timeout
        self._settle = settle
        self._faults = faults
        self._patch_time = patch_time
        self._patches = ExitStack()
        self._units = [unit_series(unit, "UTC").name for unit in _listed(units or ())]
        zones = _listed(zone) if zone else [each.zone for each in subscribers] or ["UTC"]
        self._zones = sorted({find_zone(each).name for each in zones})
        self._start = None if start is None else to_seconds(parse_instant(start))
        self._start_if_new: int | None = None
        self._entered: Stepper | None = None
        self._last_link: Link | None = None
        self._portal: Portal | None = None

    @property
    def now(self) -> datetime:
        """The instant that it has reached, in UTC."""
        return to_datetime(self._stepper.now)

    @property
    def store(self) -> "StoreSetting | None":
        """The subscribers' store while it is entered: where to create the tables that handlers write to."""
        link = self._stepper.link
        return link.store if isinstance(link, LocalLink) else None

    @property
    def failures(self) -> list[BaseException]:
        """The errors that handlers in this process have raised and that their Retry expects, in order."""
        return list(self._last_link.failures) if isinstance(self._last_link, LocalLink) else []

    @property
    def published(self) -> list[Event]:
        """The events that its subscribers in this process have sent, in order."""
        return list(self._last_link.published) if isinstance(self._last_link, LocalLink) else []

    @property
    def history(self) -> list[Ran]:
        """The calls of handlers in this process, in order. It keeps the latest 100,000."""
        return list(self._last_link.history) if isinstance(self._last_link, LocalLink) else []

    async def tick(self, event: type[Tick], times: int = 1, *, zone: str | None = None) -> None:
        """Go to the next boundary of a unit, or to the `times`-th."""
        series = unit_series(unit_of_event(event), self._one_zone("a tick", zone))
        await self._stepper.advance(series.nth_after(self._stepper.now, check_count("times", times)))

    async def advance(
        self,
        duration: timedelta | str = timedelta(),
        *,
        years: int = 0,
        months: int = 0,
        weeks: float = 0,
        days: float = 0,
        hours: float = 0,
        minutes: float = 0,
        seconds: float = 0,
        zone: str | None = None,
    ) -> None:
        """Let time elapse. A day here is 24 hours; `tick` goes from midnight to midnight.

        Years and months are on the local calendar, and are counted first.
        """
        start = self._stepper.now
        if years or months:
            count = 12 * (years and check_count("years", years, 300))
            count += months and check_count("months", months, 3600)
            start = months_later(start, count, find_zone(self._one_zone("a month", zone)))
        more = timedelta(days, seconds + start - self._stepper.now, 0, 0, minutes, hours, weeks)
        await self._stepper.advance(self._after(duration, more))

    async def advance_to(self, instant: datetime | str) -> None:
        """Go to an instant: an aware datetime, or ISO 8601 with an offset."""
        await self._stepper.advance(to_seconds(parse_instant(instant)))

    async def outage(
        self,
        duration: timedelta | str = timedelta(),
        *,
        weeks: float = 0,
        days: float = 0,
        hours: float = 0,
        minutes: float = 0,
        seconds: float = 0,
        only: Subscriber | str | Iterable[Subscriber | str] | None = None,
    ) -> None:
        """Let time elapse with no message getting through. The subscribers then hear of all of it at once.

        With `only`, just those subscribers are down, and the others go on.
        """
        target = self._after(duration, timedelta(days, seconds, 0, 0, minutes, hours, weeks))
        if only is None:
            await self._stepper.outage(target)
            return
        if not isinstance(link := self._stepper.link, LocalLink):
            raise TypeError("only= needs subscribers of this process: stop the others' processes yourself")
        names, known = (
            [getattr(each, "name", each) for each in as_list(only)],
            [each.name for each in self._subscribers],
        )
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"an outage's only= takes subscribers, and not a {type(name).__name__}")
            if name not in known:
                raise ValueError(
                    f"only= names {name!r}, which is not under this clock: {suggest(name, known)}"
                )
        await self._stepper.advance(self._stepper.now)
        link.down = names
        try:
            await self._stepper.advance(target)
        finally:
            link.down = ()
        await self._stepper.advance(target)

    async def replay(self, path: str | PathLike[str]) -> None:
        """Play a recording of `haspassed tail` as simulated ticks, duplicates and order included.

        The whole file is checked before anything is sent.
        """
        _, end = check_recording(Path(path))
        if end < self._stepper.origin:
            raise ValueError(
                f"{path} ends at {format_instant(end)}, before this clock began at "
                f"{format_instant(self._stepper.origin)}, so nothing would happen: give an earlier start"
            )
        await self._stepper.replay(read_recording(Path(path)))

    tick_sync = _blocking(tick)
    advance_sync = _blocking(advance)
    advance_to_sync = _blocking(advance_to)
    outage_sync = _blocking(outage)
    replay_sync = _blocking(replay)

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("this FakeClock is already entered")
        self._last_link = link = self._link()
        LATEST.append(self)
        try:
            start = self._choose_start(await link.open())
            units = self._units or (link.units() if isinstance(link, LocalLink) else ["day"])
            # Subscribers compute their own ticks, so in process only faults make it worth sending any.
            series = choose_series(units, self._zones) if self._broker or self._faults else []
            alone = isinstance(link, LocalLink) and link.is_alone and not self._settle
            move = self._patches.enter_context(patched_time(start)) if self._patch_time else None
            self._entered = Stepper(
                link, start, series, self._settle, self._faults, ask_again=not alone, on_move=move
            )
            await self._entered.begin()
        except BaseException:
            self._entered = None
            self._patches.close()
            await link.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        link, self._entered = self._stepper.link, None
        self._patches.close()
        await link.close()

    def __enter__(self) -> Self:
        portal = Portal()
        try:
            portal.call(self.__aenter__())
        except BaseException:
            portal.close()
            raise
        self._portal = portal
        return self

    def __exit__(self, *_: object) -> None:
        portal, self._portal = self._portal, None
        assert portal
        try:
            portal.call(self.__aexit__())
        finally:
            portal.close()

    @property
    def _stepper(self) -> Stepper:
        if self._entered is None:
            raise RuntimeError("this FakeClock is not entered: use it in `async with` or `with`")
        return self._entered

    def _link(self) -> Link:
        if not self._broker:
            return LocalLink(self._subscribers, self._store, self._only)
        from haspassed.rabbitmq.connection import Broker
        from haspassed.stepping.remote import RemoteLink

        # No heartbeat: a test may block its event loop, or sit in a debugger.
        return RemoteLink(Broker(self._broker, self._exchange, heartbeat=0), self._wait_for, self._timeout)

    def _one_zone(self, what: str, zone: str | None) -> str:
        if zone is None and len(self._zones) > 1:
            raise ValueError(
                f"{what} ends at another instant in each of {', '.join(self._zones)}: give zone="
            )
        return self._zones[0] if zone is None else zone

    def _choose_start(self, reached: dict[str, int]) -> int:
        if self._start is None:
            new = int(host.now()) if self._start_if_new is None else self._start_if_new
            return max(reached.values(), default=new)
        for name, instant in reached.items():
            if instant > self._start:
                raise ValueError(
                    f"start {format_instant(self._start)} is in the past of {name}, which has reached "
                    f"{format_instant(instant)}: leave the start out to resume, or give it a new store"
                )
        return self._start

    def _after(self, duration: timedelta | str, more: timedelta) -> int:
        if not isinstance(duration, timedelta | str):
            raise TypeError(f"{duration!r} has no unit: write days={duration!r}, or give a timedelta")
        elapsed = more + (parse_duration(duration) if isinstance(duration, str) else duration)
        if elapsed.microseconds:
            raise ValueError(f"{elapsed} has a fraction of a second, and the clock moves in whole ones")
        if elapsed.days > 366 * 300:
            raise ValueError(
                f"{elapsed.days} days is more than the years covered, 1900 to 2199: advance less far"
            )
        return to_seconds(parse_instant(self.now + elapsed))


def _listed(words: str | Iterable[str]) -> list[str]:
    return [word for word in words.split(",") if word.strip()] if isinstance(words, str) else list(words)
