"""Letting the application write between handlers, on a database with one writer.

SQLite has no queue for its lock. A writer that waits only tries again every 0.1 s, and so would seldom find
the lock free during a backlog of handlers that each hold it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

GAP = 0.105
AFTER_HOLDING_FOR = 0.2
IDLE = 0.5
BRIEF = 0.005  # handlers that are quicker than this leave the lock free often enough


class WriteGaps:
    """Pauses between handlers once they have held the write lock for a while."""

    def __init__(self) -> None:
        self._held = 0.0  # since the last gap
        self._ended = 0.0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self._held >= AFTER_HOLDING_FOR:
            if monotonic() - self._ended < IDLE:  # the worker's own steps have used the lock meanwhile
                await asyncio.sleep(GAP)
            self._held = 0
        began = monotonic()
        try:
            yield
        finally:
            self._ended = monotonic()
            if (held := self._ended - began) > BRIEF:
                self._held += held
