"""The staging clock's stored state, orders and replies. Instants are seconds since the epoch."""

from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field

from haspassed.rabbitmq.checkpoint import Checkpoint
from haspassed.staging.speeds import FASTEST

ORDER = "order"
REPLY = "reply"

Outcome = Literal["queued", "moving", "done", "refused", "silent", "failed"]


class _Value(BaseModel):
    model_config = ConfigDict(frozen=True)


class Jump(_Value):
    id: str
    start: int
    end: int


class State(Checkpoint):
    """The checkpoint in the lease. `holding` says why time cannot move."""

    cursor: int = 0
    begun: bool = False
    paced: bool = False  # the last to lead was `simulate`, and not `advance`
    speed: float = 0
    speed_flag: float | None = None  # the last --speed; restarting with the same one keeps an ordered speed
    units: list[str] = Field(default_factory=list)  # they stay until an order or `simulate` names others
    units_flag: list[str] = Field(default_factory=list)  # those of `simulate`
    zones: list[str] = Field(default_factory=list)  # all that were asked for since time began
    subscribers: list[str] = Field(default_factory=list)
    jump: Jump | None = None  # the latest jump, so that a new leader finishes it at the same instant
    jumping: bool = False

    @property
    def now(self) -> int | None:
        return self.cursor if self.begun else None


class Order(_Value):
    """A request to the staging clock. Its parts are carried out in the order of these fields."""

    version: Literal[1] = 1
    id: str = Field(default_factory=lambda: uuid4().hex)
    drop: list[str] = []
    speed: float | None = Field(default=None, ge=0, le=FASTEST)
    reset: list[str] = []
    start: int | None = None
    by: int | None = Field(default=None, ge=0)
    to: int | None = None
    wait_for: list[str] = []
    timeout: float = Field(default=30, gt=0)
    units: list[str] = []
    zones: list[str] = []

    @property
    def jumps(self) -> bool:
        return self.by is not None or self.to is not None


class Reply(_Value):
    outcome: Outcome
    state: State
    error: str = ""
