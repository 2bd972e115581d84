"""What a fault run saw. Every time in it is the true one, in seconds since the epoch."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Delivery(NamedTuple):
    received: float
    body: str


class Effect(NamedTuple):
    """A row that a handler wrote. Those of tick handlers have an empty key.

    The application's calls are rows too, with the verb `start`, `repeat`, `cancel` or `publish`.
    """

    written: float
    handler: str
    key: str
    instant: int
    verb: str = "run"


class Visit(NamedTuple):
    """One call of a handler, for one key of its batch. It has no end if its process died in it."""

    source: str
    handler: str
    key: str
    instant: int
    attempt: int
    began: float
    ended: float | None = None
    finished: bool = False


class Spell(NamedTuple):
    """A replica was `frozen`, was `cut off` from its database, or its process `ended`."""

    source: str
    kind: str
    began: float
    ended: float


class Deploy(NamedTuple):
    """Replicas of both editions ran for a while, and afterwards only those of one."""

    began: float
    ended: float
    edition: str


class Line(NamedTuple):
    read: float
    source: str
    text: str


class Step(NamedTuple):
    """For a while, a clock's host was `error` seconds ahead, and perhaps the subscriber's hosts too."""

    began: float
    ended: float
    error: int
    subscribers_too: bool = False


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
    visits: list[Visit] = field(default_factory=list)
    spells: list[Spell] = field(default_factory=list)
    deploys: list[Deploy] = field(default_factory=list)
    log: list[Line] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    rewinds: list[float] = field(default_factory=list)
    shared_outages: list[tuple[int, int]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)  # a process that died, or a recovery that never came
    broker_logs: dict[str, str] = field(default_factory=dict)
