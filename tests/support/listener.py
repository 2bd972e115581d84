"""A plain AMQP client that records an exchange. It shares no code with haspassed."""

import json
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import pairwise

import aio_pika

from tests.support.processes import until

UNITS = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@asynccontextmanager
async def open_channel(url):
    async with await aio_pika.connect(url) as connection:
        yield await connection.channel()


class Listener:
    """Its queue is durable, so after a broker's restart `connect` goes on where it was."""

    def __init__(self, url, exchange):
        self.messages = []
        self.events = []
        self.arrivals = []
        self._url = url
        self._exchange = exchange

    async def __aenter__(self):
        await self.connect()
        return self

    async def __aexit__(self, *_):
        await self._connection.close()
        async with open_channel(self._url) as channel:
            await channel.queue_delete(self._queue.name)

    async def connect(self):
        self._connection = await aio_pika.connect(self._url)
        self.channel = await self._connection.channel()
        await self.channel.declare_exchange(self._exchange, "topic", durable=True)
        self._queue = await self.channel.declare_queue(
            f"{self._exchange}-listener", durable=True, arguments={"x-queue-type": "quorum"}
        )
        await self.bind()
        await self._queue.consume(self._receive)

    async def bind(self):
        await self._queue.bind(self._exchange, "#")

    @property
    def ids(self):
        return [event["id"] for event in self.events]

    async def hear_through(self, instant):
        await until(lambda: self.events and seconds(self.events[-1]["time"]) >= instant)

    async def hear_the_present(self):
        """Wait for a tick that has yet to be published."""
        await self.hear_through(time.time())

    async def flush(self):
        """Return once all that the broker has confirmed so far is heard."""
        self._flushed = False
        await self.channel.default_exchange.publish(aio_pika.Message(b""), self._queue.name)
        await until(lambda: self._flushed)

    def assert_tiled(self, *, repeats=False):
        assert_tiled(self.events, repeats=repeats)

    def assert_none_early(self):
        assert all(at >= seconds(event["time"]) for event, at in zip(self.events, self.arrivals, strict=True))

    async def _receive(self, message):
        if message.body:
            self.messages.append(message)
            self.events.append(json.loads(message.body))
            self.arrivals.append(time.time())
        else:
            self._flushed = True
        await message.ack()


def assert_tiled(events, *, repeats=False):
    """First deliveries are in order and leave no gap. A repeat, where allowed, is the same event."""
    firsts = {}
    for event in events:
        assert repeats or event["id"] not in firsts, f"{event['id']} came twice"
        assert firsts.setdefault(event["id"], event) == event
    ticks = [event["data"] for event in firsts.values()]
    assert len(ticks) > 1
    order = [(tick["end"], [*UNITS, tick["series"]].index(tick["series"]), tick["series"]) for tick in ticks]
    assert order == sorted(order)
    by_series = defaultdict(list)
    for tick in ticks:
        by_series[tick["series"], tick["zone"]].append(tick)
    for series in by_series.values():
        for before, after in pairwise(series):
            assert (after["start"], after["sequence"]) == (before["end"], before["sequence"] + 1)
