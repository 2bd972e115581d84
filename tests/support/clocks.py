"""Clocks for tests: as processes, and in the test's own loop with a time that the test sets."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from haspassed.clock.service import Clock
from haspassed.events.series import choose_series
from haspassed.rabbitmq.connection import Broker
from tests.support.listener import seconds
from tests.support.processes import haspassed, until


class SetTime:
    """A host's time that stands still until it is set."""

    def __init__(self, text):
        self.set(text)

    def __call__(self):
        self._reads += 1
        return self.seconds

    def set(self, text):
        self.seconds, self._reads = seconds(text), 0

    async def acted_on(self):
        """Wait until an idle clock has gone round its loop, which reads the time twice, since `set`."""
        await until(lambda: self._reads >= 4)


@asynccontextmanager
async def running_clock(
    own, now, *, units=("minute",), zones=("UTC",), named=(), max_catch_up=timedelta(30), leads=True, **guard
):
    """A clock that leads, or else one that is ready to."""
    series = choose_series(units, zones, named)
    clock = Clock(Broker(own.url, own.exchange), series, max_catch_up, now, **guard)
    task = asyncio.create_task(clock.run())
    try:
        await until(lambda: task.result() if task.done() else sample(clock, "leader" if leads else "ready"))
        yield clock
    finally:
        task.cancel()
        await asyncio.wait([task])


def sample(clock, name, **labels):
    """One metric, without working out the others."""
    families = clock.metrics.registry.restricted_registry([f"haspassed_{name}"]).collect()
    return next((each.value for family in families for each in family.samples if each.labels == labels), None)


async def command(name, own, *arguments):
    """Run a command against an exchange to its end, while the test's loop goes on."""
    return await asyncio.to_thread(
        haspassed, name, "--broker", own.url, "--exchange", own.exchange, *arguments
    )


async def get(port, route):
    async with aiohttp.ClientSession() as session, session.get(f"http://127.0.0.1:{port}{route}") as answer:
        return answer.status, await answer.text()


async def scrape(port):
    """Each metric's name, with its last sample."""
    families = text_string_to_metric_families((await get(port, "/metrics"))[1])
    return {found.name: found for family in families for found in family.samples}
