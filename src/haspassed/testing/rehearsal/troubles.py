"""The troubles of a rehearsal, and which of them each run gets. Pure, so a seed is the same everywhere."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from math import ceil
from random import Random
from typing import Generic, Literal, NamedTuple, TypeVar

Kind = Literal["crash", "failure", "slow"]
_Card = TypeVar("_Card")

CALLS_PER_CARD = 3


class Call(NamedTuple):
    """A call of a handler, by a name that is the same in every run. An event's id is not."""

    subscriber: str
    handler: str
    due: int
    number: int  # among its calls for that instant


class Mishap(NamedTuple):
    kind: Kind
    call: Call


class Outage(NamedTuple):
    subscribers: tuple[str, ...]
    start: int
    end: int


class LateEvents(NamedTuple):
    publisher: str


class Repeats(NamedTuple):
    """Every tick and every event comes twice."""


Trouble = Mishap | Outage | LateEvents | Repeats


class CalmDay(NamedTuple):
    """What happened with no troubles."""

    subscribers: tuple[str, ...]
    start: int
    end: int
    calls: Sequence[Call]
    concurrent: frozenset[tuple[str, str]]  # subscribers and their handlers
    publishers: tuple[str, ...]


class _Deck(Generic[_Card]):
    """Every card is dealt before any comes again, so that no handler is left to luck."""

    def __init__(self, cards: Sequence[_Card], random: Random) -> None:
        self._cards = cards
        self._random = random
        self._left: list[_Card] = []

    def deal(self, count: int) -> list[_Card]:
        while self._cards and len(self._left) < count:
            self._left += _sample(self._cards, len(self._cards), self._random)
        hand, self._left = self._left[:count], self._left[count:]
        return hand


def plans(calm: CalmDay, seed: int, runs: int) -> Iterator[list[Trouble]]:
    """Of three runs, one has no outage, one has all services down, and one has a single service down."""
    random, calls = Random(seed), defaultdict[tuple[str, str], list[Call]](list)
    for call in calm.calls:
        calls[call.subscriber, call.handler].append(call)
    kinds: tuple[Kind, ...] = "crash", "failure", "slow"
    cards = [(kind, each) for each in calls for kind in kinds if kind != "slow" or each in calm.concurrent]
    decks = defaultdict[object, _Deck[tuple[Kind, tuple[str, str]]]](lambda: _Deck(cards, random))
    hand = ceil(len(cards) / 2) if runs >= 6 else len(cards)
    alone = _Deck([(name,) for name in calm.subscribers], random)
    late = _Deck([LateEvents(name) for name in calm.publishers], random)
    instants = sorted({calm.start, calm.end, *(call.due for call in calm.calls if call.due > calm.start)})
    for number, shape in zip(range(runs), cycle(range(3)), strict=False):
        troubles, start, end = list[Trouble](), calm.start, calm.end
        if shape and instants[1:]:
            # The first outage of each service lasts through the whole story, and so does every other one.
            if (number // 3) // (len(calm.subscribers) if shape == 2 else 1) % 2:
                start, end = sorted(_sample(instants, 2, random))
            troubles.append(Outage(calm.subscribers if shape == 1 else alone.deal(1)[0], start, end))
        for kind, handler in decks[shape, (start, end) == (calm.start, calm.end)].deal(hand):
            within = [call for call in calls[handler] if start <= call.due <= end] or calls[handler]
            troubles += [Mishap(kind, call) for call in _sample(within, CALLS_PER_CARD, random)]
        troubles += late.deal(number % 2) if calm.publishers else []
        troubles += [Repeats()] if number % 4 == 0 else []
        yield list(dict.fromkeys(troubles))


def _sample(among: Sequence[_Card], count: int, random: Random) -> list[_Card]:
    """Python promises the same numbers for a seed in every release only of `random()`."""
    left = list(among)
    return [left.pop(int(random.random() * len(left))) for _ in range(min(count, len(left)))]
