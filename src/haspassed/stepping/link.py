"""How a fake clock reaches its subscribers."""

from typing import Protocol

from haspassed.events.ticks import Tick


class HandlerFailed(Exception):
    """A subscriber's handler failed. The clock stays at that instant, and its next call tries again."""


class Link(Protocol):
    publishers: list[str]
    """Those that sent events during the last `reach`."""

    async def open(self) -> dict[str, int]:
        """The instant that each subscriber has reached, for those whose time has begun."""

    async def send(self, tick: Tick) -> None: ...

    async def reach(self, instant: int, retry: bool) -> tuple[int | None, bool]:
        """Wait for all to finish through an instant. Gives the next due one, and whether any worked."""

    async def rest(self) -> None:
        """A call on the clock has ended."""

    async def close(self) -> None: ...
