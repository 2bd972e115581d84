"""A fake clock's walk through time: it stops wherever somebody has work."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from random import Random

from haspassed.events.series import Series, Timeline
from haspassed.events.ticks import Tick
from haspassed.recurrence import format_instant, to_seconds
from haspassed.stepping.faults import Faults, mangle
from haspassed.stepping.link import HandlerFailed, Link

# Subscribers notice a chain of events themselves. This is for one that also passes through other work.
MOST_EXCHANGES = 1000


class Stepper:
    """`ask_again` is for when one subscriber's work, or `settle`, may have given another more to do."""

    def __init__(
        self,
        link: Link,
        start: int,
        series: list[Series],
        settle: Callable[[], object] | None,
        faults: Faults | None,
        *,
        ask_again: bool,
        on_move: Callable[[int], None] | None = None,
    ) -> None:
        self.link = link
        self.origin = self.now = start
        self._series = series
        self._settle = settle
        self._faults = faults
        self._random = Random(faults.seed if faults else 0)
        self._ask_again = ask_again
        self._next_due: int | None = None
        self._on_move = on_move
        self._moving = False

    async def begin(self) -> None:
        await self._stop_at(self.now, retry=True)

    async def advance(self, target: int) -> None:
        async with self._call(target):
            timeline = Timeline(self._series, self.now, simulated=True)
            if self._faults:
                await self._play(mangle(timeline.take(target), self._faults, self._random))
                await self._stop_at(target)
            while self.now < target:
                stop = target if self._next_due is None or self._next_due > target else self._next_due
                if self._on_move:  # a full batch of ticks goes out before the stop's question
                    self._on_move(stop)
                if self._series:
                    for tick in timeline.take(stop):
                        await self.link.send(tick)
                        self.now = to_seconds(tick.end)
                await self._stop_at(stop)

    async def outage(self, target: int) -> None:
        async with self._call(target):
            missed = Timeline(self._series, self.now, simulated=True).take(target)
            try:
                await self._stop_at(target)
            finally:
                for tick in missed:  # for those that count the messages themselves
                    await self.link.send(tick)
            await self._stop_at(target)

    async def replay(self, ticks: Iterable[Tick]) -> None:
        async with self._call(self.now):
            await self._play(ticks)
            await self._stop_at(self.now)

    async def _play(self, ticks: Iterable[Tick]) -> None:
        """Time moves only by these ticks, so work that falls in a gap between them is late."""
        for tick in ticks:
            await self.link.send(tick)
            self.now = max(self.now, to_seconds(tick.end))
            if self._next_due is not None and self._next_due <= self.now:
                await self._stop_at(self.now)

    @asynccontextmanager
    async def _call(self, target: int) -> AsyncIterator[None]:
        if self._moving:
            raise RuntimeError("the fake clock is already moving: a handler cannot move it, nor two tasks")
        if target < self.now:
            raise ValueError(
                f"time never goes backwards: {format_instant(target)} is before {format_instant(self.now)}"
            )
        self._moving = True
        try:
            await self._let_settle()
            await self._stop_at(self.now, retry=True)  # the application may have started countdowns
            yield
        finally:
            self._moving = False
            await self.link.rest()

    async def _stop_at(self, instant: int, retry: bool = False) -> None:
        self.now = instant
        if self._on_move:
            self._on_move(instant)
        self._next_due, worked = await self.link.reach(instant, retry)
        exchanges: list[list[str]] = []
        while worked and self._ask_again:
            exchanges += filter(None, [self.link.publishers])
            if len(exchanges) > MOST_EXCHANGES:
                names = sorted(set().union(*exchanges[MOST_EXCHANGES // 2 :]))
                raise HandlerFailed(
                    f"the events of {' and '.join(names)} answer each other without end, "
                    f"so time cannot move on from {format_instant(instant)}"
                )
            await self._let_settle()
            self._next_due, worked = await self.link.reach(instant, False)

    async def _let_settle(self) -> None:
        if self._settle and inspect.isawaitable(settling := self._settle()):
            await settling
