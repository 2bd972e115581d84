"""The clock's stored state."""

import json
from typing import Self

from aiormq import spec
from aiormq.abc import AbstractChannel
from pydantic import BaseModel, ConfigDict, ValidationError

VERSION = 1
MESSAGE_TYPE = "checkpoint"


class Damaged(ValueError):
    """What should be a checkpoint is none, of any version."""


class Checkpoint(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = VERSION
    cursor: int  # every tick through this epoch second is published
    rewinds: int = 0
    serial: int = 0
    holding: str | None = None  # why the leader publishes nothing
    boot: str = ""  # what the leader believed of its host's time: see LeapGuard
    series: list[str] = []  # "name/zone" of those being published
    declarations: dict[str, str] = {}  # canonical forms of those, and of every named series before them

    @property
    def age(self) -> tuple[int, int]:
        """Greater is newer. The cursor cannot say so, since a rewind lowers it."""
        return self.rewinds, self.serial

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            version = json.loads(body)["version"]
            if version == VERSION:
                return cls.model_validate_json(body)
        except (ValidationError, ValueError, LookupError, TypeError):
            raise Damaged(f"the clock's checkpoint cannot be read: {body[:200]!r}") from None
        raise ValueError(f"the clock's checkpoint has version {version}, not {VERSION}: upgrade haspassed")


async def send_to_queue(channel: AbstractChannel, queue: str, kind: str, body: bytes) -> None:
    properties = spec.Basic.Properties(delivery_mode=2, message_type=kind)
    outcome = await channel.basic_publish(body, routing_key=queue, properties=properties, mandatory=True)
    if not isinstance(outcome, spec.Basic.Ack):
        raise ConnectionError(f"queue {queue!r} was deleted")


async def send_checkpoint(channel: AbstractChannel, queue: str, checkpoint: Checkpoint) -> None:
    await send_to_queue(channel, queue, MESSAGE_TYPE, checkpoint.model_dump_json().encode())
