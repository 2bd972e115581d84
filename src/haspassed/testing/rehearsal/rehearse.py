"""`rehearse`: run a story calmly, then with troubles, and shrink the troubles that change its outcome."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Generator, Iterator, MappingView, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime
from typing import Any, TypeVar

from haspassed import host
from haspassed.deadlines import check_count
from haspassed.recurrence import to_datetime
from haspassed.subscriber.subscriber import Subscriber
from haspassed.testing.fake_clock import LATEST, FakeClock
from haspassed.testing.rehearsal.link import TroubledLink
from haspassed.testing.rehearsal.telling import Lived, not_repeatable, what_changed
from haspassed.testing.rehearsal.troubles import CalmDay, Outage, Trouble, plans

_Outcome = TypeVar("_Outcome")
_Result = TypeVar("_Result")
# It yields the troubles of each run, and is sent what came of them. So one plan serves both kinds of story.
_Plan = Generator[Sequence[Trouble], Lived, _Result]

MOST_RUNS = 100_000
HALVINGS = 3


class OutcomeChanged(AssertionError):
    """Troubles that production can have would change a story's outcome. The message says which."""


async def rehearse(
    story: Callable[[FakeClock], Awaitable[_Outcome]],
    *subscribers: Subscriber,
    start: datetime | str | None = None,
    runs: int = 30,
    seed: int = 0,
    **options: Any,
) -> _Outcome:
    """Run a story calmly, and then `runs` times with outages, crashes and failures. Return the calm outcome.

    The story gets an entered FakeClock with a fresh store, and returns anything that `==` compares.
    If an outcome differs, this raises OutcomeChanged. Other keywords go to FakeClock.
    """
    rehearsal = _Rehearsal(subscribers, start, runs, seed, options)
    while clock := rehearsal.next_clock():
        async with clock:
            with rehearsal.living(clock):
                if not inspect.isawaitable(telling := story(clock)):
                    raise TypeError("this story is not async: use rehearse_sync")
                rehearsal.keep(await telling)
    outcome: _Outcome = rehearsal.outcome
    return outcome


def rehearse_sync(
    story: Callable[[FakeClock], _Outcome],
    *subscribers: Subscriber,
    start: datetime | str | None = None,
    runs: int = 30,
    seed: int = 0,
    **options: Any,
) -> _Outcome:
    """`rehearse`, for a plain story. It moves the clock with the `_sync` calls."""
    rehearsal = _Rehearsal(subscribers, start, runs, seed, options)
    while clock := rehearsal.next_clock():
        with clock, rehearsal.living(clock):
            rehearsal.keep(story(clock))
    outcome: _Outcome = rehearsal.outcome
    return outcome


class _TroubledClock(FakeClock):
    troubles: Sequence[Trouble] = ()
    link: TroubledLink

    def _link(self) -> TroubledLink:
        self.link = TroubledLink(self._subscribers, self._store, self._only, self.troubles)
        return self.link


class _Rehearsal:
    def __init__(
        self,
        subscribers: Sequence[Subscriber],
        start: datetime | str | None,
        runs: int,
        seed: int,
        options: dict[str, Any],
    ) -> None:
        if options.get("broker") or not subscribers:
            raise TypeError("a rehearsal needs subscribers of this process: give them after the story")
        if not isinstance(seed, int):
            raise TypeError(f"seed={seed!r} must be a whole number")
        self.outcome: Any = None
        self._subscribers = subscribers
        self._options: dict[str, Any] = options | {
            "start": to_datetime(int(host.now())) if start is None else start
        }
        self._runs, self._seed = check_count("runs", runs, MOST_RUNS), seed
        self._plan = self._rehearse()
        self._last: Lived | None = None
        self._kept: object = None

    def next_clock(self) -> _TroubledClock | None:
        LATEST.clear()  # the message has the histories that matter
        clock = _TroubledClock(*self._subscribers, **self._options)
        try:
            clock.troubles = self._plan.send(self._last) if self._last else next(self._plan)
        except StopIteration:
            return None
        return clock

    def keep(self, outcome: object) -> None:
        """The next run may well empty the very list that this one has returned."""
        if inspect.iscoroutine(outcome):
            outcome.close()
            raise TypeError("this story is async: use await rehearse(...)")
        if isinstance(outcome, Iterator | MappingView):
            raise TypeError("the story returns an iterator or a view of a dict: wrap it in list()")
        self._kept = deepcopy(outcome)
        if self._kept != outcome:
            raise TypeError(
                "the story's outcome is not equal to a copy of itself, so == cannot compare two runs: "
                "return plain data, such as numbers, text, lists and dataclasses"
            )

    @contextmanager
    def living(self, clock: _TroubledClock) -> Iterator[None]:
        """Under troubles an error of the story's is an outcome, and what the workers log is no news."""

        def is_calm(record: logging.LogRecord) -> bool:
            return not clock.troubles

        log, start, error = logging.getLogger("haspassed.subscriber"), int(clock.now.timestamp()), None
        log.addFilter(is_calm)
        try:
            yield
        except Exception as raised:
            if not clock.troubles:
                raise
            error = raised
        finally:
            log.removeFilter(is_calm)
        link, names = clock.link, tuple(each.name for each in self._subscribers)
        publishers = tuple(sorted({each.source for each in clock.published}))
        day = CalmDay(
            names, start, int(clock.now.timestamp()), [*link.calls], frozenset(link.concurrent), publishers
        )
        self._last = Lived(self._kept, error, clock.history, link.calls, day, link.put_off)

    def _rehearse(self) -> _Plan[None]:
        calm = yield ()
        if calm.outcome is None:
            raise TypeError("the story returns None, so nothing could change: return its outcome")
        if (again := (yield ())).differs_from(calm):
            raise OutcomeChanged(not_repeatable(calm, again))
        self.outcome = calm.outcome
        for number, troubles in enumerate(plans(calm.day, self._seed, self._runs), 1):
            troubles, changed = yield from _over_in_time(troubles, calm)
            if changed.differs_from(calm):
                if (again := (yield ())).differs_from(calm):
                    raise OutcomeChanged(not_repeatable(calm, again))
                troubles, changed = yield from _shrink(troubles, changed, calm)
                text = what_changed(troubles, calm, changed, self._seed, number)
                raise OutcomeChanged(text) from changed.error


def _over_in_time(troubles: list[Trouble], calm: Lived) -> _Plan[tuple[list[Trouble], Lived]]:
    """Live some troubles. An outage that has only left work waiting is halved, and in the end left out."""
    for tries_left in reversed(range(HALVINGS + 1)):
        lived = yield troubles
        if not lived.differs_from(calm) or _changes(troubles, lived, calm):
            return troubles, lived
        troubles = [
            each._replace(end=(each.start + each.end) // 2) if isinstance(each, Outage) else each
            for each in troubles
            if tries_left or not isinstance(each, Outage)
        ]
    return troubles, (yield troubles)


def _changes(troubles: list[Trouble], lived: Lived, calm: Lived) -> bool:
    """A Retry, `Later` and `during=` count from the actual time. After an outage their work is only late."""
    is_late = any(isinstance(each, Outage) for each in troubles) and lived.put_off - calm.put_off
    return lived.differs_from(calm) and not is_late


def _shrink(troubles: list[Trouble], changed: Lived, calm: Lived) -> _Plan[tuple[list[Trouble], Lived]]:
    """Drop ever smaller groups of troubles while the outcome still changes. Then shorten the outage."""
    size = max(1, len(troubles) // 2)
    while size:
        count, start = len(troubles), 0
        while start < len(troubles):
            fewer = troubles[:start] + troubles[start + size :]
            if fewer and _changes(fewer, lived := (yield fewer), calm):
                troubles, changed = fewer, lived
            else:
                start += size
        size = size // 2 if size > 1 else int(len(troubles) < count)
    instants = sorted({call.due for call in calm.day.calls})
    for place, outage in enumerate(troubles):
        for side in ("end", "start") if isinstance(outage, Outage) else ():
            assert isinstance(outage, Outage)
            inside = [each for each in instants if outage.start < each < outage.end]
            inside = inside[::-1] if side == "end" else inside  # each is shorter than the one before
            while inside:
                middle = len(inside) // 2
                shorter = outage._replace(**{side: inside[middle]})  # type: ignore[arg-type]
                tried = [*troubles[:place], shorter, *troubles[place + 1 :]]
                if _changes(tried, lived := (yield tried), calm):
                    troubles, changed, outage, inside = tried, lived, shorter, inside[middle + 1 :]
                else:
                    inside = inside[:middle]
    return troubles, changed
