"""A plain AMQP client, as a consumer in any language would be: one durable queue, and every delivery kept."""

import asyncio
import json
import time
from contextlib import suppress
from datetime import datetime

import aio_pika

from tests.chaos.record import Delivery

QUEUE = "recorder"
# So that the queue itself neither drops nor reorders when this client connects again.
ARGUMENTS = {"x-queue-type": "quorum", "x-single-active-consumer": True, "x-delivery-limit": 10**9}
LOST = (aio_pika.AMQPException, OSError, RuntimeError)


class Recorder:
    def __init__(self, url, deliveries):
        self.furthest = 0  # the latest end heard
        self.reached = 0  # the latest that was not early
        self._url = url
        self._deliveries = deliveries

    async def bind(self, exchange):
        async with await aio_pika.connect(self._url) as connection:
            channel = await connection.channel()
            await channel.declare_exchange(exchange, "topic", durable=True)
            queue = await channel.declare_queue(QUEUE, durable=True, arguments=ARGUMENTS)
            await queue.bind(exchange, "#")

    async def run(self):
        while True:
            # As a task, since the library cancels whoever waits on a connection that fails.
            await asyncio.gather(self._listen(), return_exceptions=True)
            await asyncio.sleep(0.2)

    async def _listen(self):
        async with await aio_pika.connect(self._url, timeout=10) as connection:
            channel, lost = await connection.channel(), asyncio.Event()
            channel.close_callbacks.add(lambda *_: lost.set())
            (await channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(lambda _: lost.set())
            await (await channel.get_queue(QUEUE)).consume(self._receive)
            await lost.wait()

    async def _receive(self, message):
        now = time.time()
        self._deliveries.append(Delivery(now, message.body.decode()))
        end = int(datetime.fromisoformat(json.loads(message.body)["time"]).timestamp())
        self.furthest = max(self.furthest, end)
        if end <= now:
            self.reached = max(self.reached, end)
        with suppress(*LOST):
            await message.ack()
