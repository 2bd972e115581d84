"""How a fake clock reaches its subscribers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from haspassed.events.ticks import Tick


class HandlerFailed(Exception):
    """A subscriber's handler failed. The clock stays at that instant, and its next call tries again."""


class Question(NamedTuple):
    instant: int  # that time has reached
    limit: int  # no later work may start yet
    retry: bool = False
    all_done_before: Mapping[str, int] = {}  # from the last answer in which nobody had worked
    is_last: bool = True  # the call on the clock goes no further


class Answer(NamedTuple):
    """Of all subscribers together."""

    next_due: int | None  # after the limit
    worked: bool = False
    publishers: Sequence[str] = ()  # those that have sent events
    all_done_before: Mapping[str, int] = {}
    waiting_from: int | None = None  # the instant of the first work that `after=` holds back


def first(instants: Iterable[int | None]) -> int | None:
    return min((each for each in instants if each is not None), default=None)


class Link(Protocol):
    async def open(self) -> dict[str, int]:
        """The instant that each subscriber has reached, for those whose time has begun."""

    async def send(self, tick: Tick) -> None: ...

    async def reach(self, question: Question) -> Answer:
        """Wait for all to do what they may."""

    async def rest(self) -> None:
        """A call on the clock has ended."""

    async def close(self) -> None: ...
