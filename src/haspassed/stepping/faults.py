"""A bad day for messages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random

from haspassed.events.ticks import Tick


@dataclass(frozen=True, kw_only=True)
class Faults:
    """The chance, from 0 to 1, of each mishap for each tick. The same seed gives the same mishaps."""

    seed: int = 0
    double: float = 0.0
    drop: float = 0.0
    reorder: float = 0.0

    def __post_init__(self) -> None:
        for name in "double", "drop", "reorder":
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name}={getattr(self, name)!r} is a chance, and must be 0 to 1")


def mangle(ticks: Iterable[Tick], faults: Faults, random: Random) -> Iterator[Tick]:
    """A reordered tick arrives after one to three later ones."""
    late: list[tuple[int, Tick]] = []
    for index, tick in enumerate(ticks):
        if random.random() >= faults.drop:
            for _ in range(1 + (random.random() < faults.double)):
                if random.random() < faults.reorder:
                    late.append((index + random.randint(1, 3), tick))
                else:
                    yield tick
        yield from (held for turn, held in late if turn <= index)
        late = [(turn, held) for turn, held in late if turn > index]
    yield from (held for _, held in late)
