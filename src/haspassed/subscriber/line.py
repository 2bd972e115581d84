"""All of a subscriber's work that waits for one thing, in the one order: by instant, as declared, by key."""

import heapq
from collections import deque

from haspassed.stores.records import TICK, Wait
from haspassed.stores.store import Place, Transaction
from haspassed.subscriber.handlers import Handlers

Head = tuple[float, int]  # an instant, and a handler's rank

_FIRST_HEADS = 4


class Line:
    """The store keeps a line for each countdown. This merges them, and reads only as far as it must."""

    def __init__(self, tx: Transaction, handlers: Handlers, wait: Wait | None, ticks: list[Head]) -> None:
        self._tx = tx
        self._names = handlers.countdown_names
        self._ticks = len(handlers.ticks)
        self._wait = wait
        self._heap = ticks
        self._read: dict[int, deque[Place] | None] = {}
        self._ended: set[int] = set()
        self._last_head_read = self._read_heads(_FIRST_HEADS) if self._names else None
        heapq.heapify(self._heap)

    def first(self) -> Head | None:
        if self._last_head_read and self._heap[0] == self._last_head_read:
            self._last_head_read = None
            self._read_heads(len(self._names))
            heapq.heapify(self._heap)
        return self._heap[0] if self._heap else None

    def drop(self) -> None:
        """Leave out the rest of the first handler's work."""
        heapq.heappop(self._heap)

    def pop(self, most: int, through: float) -> list[Place]:
        """The first handler's work, as far as nobody else's comes between."""
        at, rank = heapq.heappop(self._heap)
        if rank < self._ticks:
            return [(at, TICK)]
        ahead = self._read_ahead(rank, most + 1)
        limit = (
            min((through, len(self._names) + self._ticks), *self._heap[:1])
            if self._heap
            else (through, rank + 1)
        )
        places: list[Place] = []
        while ahead and len(places) < most and (ahead[0][0], rank) < limit:
            places.append(ahead.popleft())
        if ahead:
            heapq.heappush(self._heap, (ahead[0][0], rank))
        return places

    def _read_heads(self, limit: int) -> Head | None:
        """Gives the last of them, if there may be more."""
        heads = [(at, self._ticks + index) for at, index in self._tx.heads(self._names, self._wait, limit)]
        self._heap += [head for head in heads if head[1] not in self._read]
        self._read = {rank: None for _, rank in heads} | self._read
        return heads[-1] if len(heads) == limit else None

    def _read_ahead(self, rank: int, count: int) -> deque[Place]:
        ahead = self._read[rank] = self._read[rank] or deque()
        if len(ahead) < count and rank not in self._ended:
            page = self._tx.line(
                self._names[rank - self._ticks], self._wait, ahead[-1] if ahead else None, count
            )
            ahead += page
            if len(page) < count:
                self._ended.add(rank)
        return ahead
