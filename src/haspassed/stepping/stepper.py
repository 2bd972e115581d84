"""A fake clock's walk through time: it stops wherever somebody has work."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from random import Random

from haspassed.events.series import Series, Timeline
from haspassed.events.ticks import Tick
from haspassed.recurrence import format_instant, to_seconds
from haspassed.stepping.faults import Faults, mangle
from haspassed.stepping.link import HandlerFailed, Link, Question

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
        self.origin = self.now = self._target = start
        self._all_done_before: Mapping[str, int] = {}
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
        self._moving, self._target = True, target
        try:
            await self._let_settle()
            await self._stop_at(self.now, retry=True)  # the application may have started countdowns
            yield
        finally:
            self._moving = False
            await self.link.rest()

    async def _stop_at(self, instant: int, retry: bool = False) -> None:
        """Where time has jumped, the subscribers catch up in step: the limit rises once all are quiet."""
        self.now = instant
        if self._on_move:
            self._on_move(instant)
        limit = instant if self._next_due is None else min(instant, self._next_due)
        exchanges: list[Sequence[str]] = []
        while True:
            self._next_due = limit  # where to go on after a failure
            question = Question(instant, limit, retry, self._all_done_before, instant >= self._target)
            answer, retry = await self.link.reach(question), False
            if answer.worked and self._ask_again:
                exchanges += filter(None, [answer.publishers])
                _check_exchanges(exchanges, limit)
                await self._let_settle()
                continue
            exchanges, self._all_done_before = [], answer.all_done_before
            if answer.waiting_from is not None and answer.all_done_before != question.all_done_before:
                limit = min(limit, answer.waiting_from)
            elif answer.next_due is not None and answer.next_due <= instant:
                limit = answer.next_due
            elif limit < instant:
                limit = instant
            else:
                self._next_due = answer.next_due
                return

    async def _let_settle(self) -> None:
        if self._settle and inspect.isawaitable(settling := self._settle()):
            await settling


def _check_exchanges(exchanges: list[Sequence[str]], instant: int) -> None:
    if len(exchanges) > MOST_EXCHANGES:
        names = sorted(set[str]().union(*exchanges[MOST_EXCHANGES // 2 :]))
        raise HandlerFailed(
            f"the events of {' and '.join(names)} answer each other without end, "
            f"so time cannot move on from {format_instant(instant)}"
        )
