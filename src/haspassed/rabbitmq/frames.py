"""Reading the broker's frames before the client library does.

RabbitMQ passes on whatever a publisher puts around a body: a timestamp in nanoseconds, an id or a routing
key that is not UTF-8. The library closes the connection on such a frame, and the broker then delivers it
to the next one, for ever. Here the part that cannot be read is left out, and the body goes on.
"""

import asyncio
import struct
from collections.abc import Callable
from typing import Any

from aiormq import spec
from aiormq.connection import TransportFactory
from pamqp.constants import FRAME_HEADER, FRAME_METHOD
from pamqp.header import ContentHeader
from yarl import URL

from haspassed.rabbitmq.addresses import Addresses

_HEAD = struct.Struct(">BHI")  # a frame's kind, its channel and the size of its payload
_CLOSE, _DELIVER, _GET_OK = (
    method.index.to_bytes(4) for method in (spec.Connection.Close, spec.Basic.Deliver, spec.Basic.GetOk)
)


class Transport(TransportFactory):
    """One connection's socket. `farewell` is why the broker closed it, which the library does not keep."""

    def __init__(self, addresses: Addresses, on_unreadable: Callable[[str], None]) -> None:
        self.farewell: spec.Connection.Close | None = None
        self._addresses = addresses
        self._on_unreadable = on_unreadable

    async def create(self, url: URL, **options: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        tls = await options["ssl_context_provider"].get_context() if url.scheme == "amqps" else None
        reader, writer = await self._addresses.open(url, tls)
        return _Frames(reader, self._vet), writer

    def _vet(self, kind: int, payload: bytes) -> bytes:
        if kind == FRAME_HEADER:
            if problem := _problem_with_properties(payload):
                self._on_unreadable(f"properties ({problem})")
                return payload[:12] + bytes(2)  # the body's size, and no property flags
        elif kind == FRAME_METHOD and payload.startswith((_DELIVER, _GET_OK)):
            start, end = _find_routing_key(payload)
            try:
                payload[start + 1 : end].decode()
            except UnicodeDecodeError:
                self._on_unreadable("routing key (it is not UTF-8)")
                return payload[:start] + bytes(1) + payload[end:]
        elif kind == FRAME_METHOD and payload.startswith(_CLOSE):
            self.farewell = spec.Connection.Close(0, "", 0, 0)
            self.farewell.unmarshal(payload[4:])
        return payload


class _Frames(asyncio.StreamReader):
    """The two calls that the library makes of its reader, answered from vetted frames."""

    def __init__(self, source: asyncio.StreamReader, vet: Callable[[int, bytes], bytes]) -> None:
        super().__init__()
        self._source = source
        self._vet = vet
        self._vetted = b""

    def at_eof(self) -> bool:
        return not self._vetted and self._source.at_eof()

    async def readexactly(self, n: int) -> bytes:
        while len(self._vetted) < n:
            kind, channel, size = _HEAD.unpack(await self._source.readexactly(_HEAD.size))
            rest = await self._source.readexactly(size + 1)
            payload = self._vet(kind, rest[:-1])
            self._vetted += _HEAD.pack(kind, channel, len(payload)) + payload + rest[-1:]
        wanted, self._vetted = self._vetted[:n], self._vetted[n:]
        return wanted


def _problem_with_properties(payload: bytes) -> str | None:
    header = ContentHeader()
    try:
        header.unmarshal(payload)
        header.properties.validate()
    except Exception as error:  # the decoder's errors range from OverflowError to RecursionError
        return str(error)
    return None


def _find_routing_key(payload: bytes) -> tuple[int, int]:
    """Where it is, from the byte that gives its length."""

    def after_text(at: int) -> int:
        return at + 1 + payload[at]

    delivery_tag = after_text(4) if payload.startswith(_DELIVER) else 4  # that begins with a consumer's tag
    start = after_text(delivery_tag + 9)  # the tag, the redelivered flag, and then the exchange
    return start, after_text(start)
