"""The clock's stored state, and the copy of it that anyone may read."""

import asyncio
import json

from aio_pika.abc import AbstractConnection
from aiormq import spec
from aiormq.abc import AbstractChannel
from pydantic import BaseModel, ConfigDict, ValidationError

from haspassed.rabbitmq.topology import count_consumers, lease_queue, status_queue

VERSION = 1
MESSAGE_TYPE = "checkpoint"


class Checkpoint(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = VERSION
    cursor: int  # every tick through this epoch second is published
    rewinds: int = 0
    serial: int = 0
    holding: str | None = None  # why the leader publishes nothing
    series: list[str] = []  # "name/zone" of those being published
    declarations: dict[str, str] = {}  # canonical forms of those, and of every named series before them

    @property
    def age(self) -> tuple[int, int]:
        """Greater is newer. The cursor cannot say so, since a rewind lowers it."""
        return self.rewinds, self.serial

    @classmethod
    def read(cls, body: bytes) -> "Checkpoint":
        try:
            version = json.loads(body)["version"]
            if version == VERSION:
                return cls.model_validate_json(body)
        except (ValidationError, ValueError, LookupError, TypeError):
            raise ValueError(f"the clock's checkpoint cannot be read: {body[:200]!r}") from None
        raise ValueError(f"the clock's checkpoint has version {version}, not {VERSION}: upgrade haspassed")


async def send_to_queue(channel: AbstractChannel, queue: str, kind: str, body: bytes) -> None:
    properties = spec.Basic.Properties(delivery_mode=2, message_type=kind)
    outcome = await channel.basic_publish(body, routing_key=queue, properties=properties, mandatory=True)
    if not isinstance(outcome, spec.Basic.Ack):
        raise ConnectionError(f"queue {queue!r} was deleted")


async def write_checkpoint(channel: AbstractChannel, exchange: str, checkpoint: Checkpoint) -> None:
    body = checkpoint.model_dump_json().encode()
    queues = lease_queue(exchange), status_queue(exchange)
    await asyncio.gather(*(send_to_queue(channel, queue, MESSAGE_TYPE, body) for queue in queues))


async def read_copy(connection: AbstractConnection, exchange: str, *, tries: int = 40) -> Checkpoint | None:
    """The copy of the latest checkpoint. The lease queue itself cannot be peeked at."""
    if await count_consumers(connection, status_queue(exchange)) is None:
        return None
    async with connection.channel() as channel:  # closing it puts the messages back
        queue = await channel.get_queue(status_queue(exchange))
        for _ in range(tries):
            found = []
            while message := await queue.get(fail=False):
                found.append(Checkpoint.read(message.body))
            if found:
                return max(found, key=lambda checkpoint: checkpoint.age)
            await asyncio.sleep(0.05)  # it looks empty while another reader holds the message
    return None
