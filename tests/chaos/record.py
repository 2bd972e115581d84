"""What a fault run saw. Every time in it is the true one, in seconds since the epoch."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Delivery(NamedTuple):
    received: float
    body: str


class Effect(NamedTuple):
    """A row that a handler wrote. Those of tick handlers have an empty key."""

    written: float
    handler: str
    key: str
    instant: int


class Line(NamedTuple):
    read: float
    source: str
    text: str


class Step(NamedTuple):
    """For a while, one clock's host was `error` seconds ahead."""

    began: float
    ended: float
    error: int


class Loss(NamedTuple):
    """Both copies of the cursor were destroyed after the tick `after`, and time ran again by `ended`."""

    after: int
    ended: float


@dataclass
class Record:
    began: int = 0  # everything in (began, through] is owed
    through: int = 0
    deliveries: list[Delivery] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    log: list[Line] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    rewinds: list[float] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)  # a process that died, or a recovery that never came
    broker_logs: dict[str, str] = field(default_factory=dict)
