"""The clock as a process, beside bare aio-pika, Celery beat and APScheduler: `python -m benchmarks.clock`.

It reads /proc, and so needs Linux.
"""

import asyncio
import os
import re
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from importlib.resources import files
from pathlib import Path
from statistics import mean, median, quantiles

from benchmarks.table import Row, show
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.checkpoint import Checkpoint, send_checkpoint
from haspassed.testing import rabbitmq_broker
from haspassed.testing.exchange import OwnExchange, own_exchange
from tests.support.listener import open_channel, seconds
from tests.support.processes import HASPASSED, Process, until

SAMPLES = 100
DAY = 1440
ZONES = [zone for zone in files("tzdata").joinpath("zones").read_text().split() if zone.startswith("Europe/")]
FIFTY_ZONES = ",".join(sorted(ZONES)[:50])


def clock(own: OwnExchange, *arguments: str) -> Process:
    return Process(*HASPASSED, "run", "--broker", own.url, "--exchange", own.exchange, *arguments)


def peer(name: str, own: OwnExchange, number: float, **env: str) -> Process:
    command = sys.executable, "-m", "benchmarks.clock_peers", name, own.url, own.exchange, number
    return Process(*command, env=env)


def peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return max(map(int, re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", status))) * 1024 / 1e6


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def logged_at(process: Process, words: str) -> float | None:
    found = re.search(rf"^(\S+) \w+ +{words}", process.log, re.MULTILINE)
    return seconds(found[1]) if found else None


@asynccontextmanager
async def exchange_with_queues(url: str, count: int, on_message=None) -> AsyncIterator[OwnExchange]:
    """The queues are declared as a subscriber's are."""
    with own_exchange(url) as own:
        names = [topology.subscriber_queue(own.exchange, str(number)) for number in range(count)]
        async with open_channel(url) as channel:
            await channel.declare_exchange(own.exchange, "topic", durable=True)
            for name in names:
                queue = await channel.declare_queue(
                    name, durable=True, arguments=topology.SUBSCRIBER_ARGUMENTS
                )
                await queue.bind(own.exchange, "#")
                if on_message:
                    await queue.consume(on_message, no_ack=True)
            try:
                yield own
            finally:
                await channel.close()
                async with open_channel(url) as cleaner:
                    for name in names:
                        await cleaner.queue_delete(name)


async def lateness_and_idling(url: str) -> list[Row]:
    """Four publishers take turns within each second. Meanwhile two more send once a minute."""
    phases = {"ours": 0, "bare": 0.25, "apscheduler": 0.5, "celery_seconds": 0.75}
    heard: dict[str, list[float]] = {name: [] for name in phases}
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for name, phase in phases.items():

            async def note(message, name=name, phase=phase) -> None:
                now = time.time()
                due = seconds(message.message_id[-20:]) if name == "ours" else now - (now - phase) % 1
                heard[name].append((now - due) * 1e3)

            own = await stack.enter_async_context(exchange_with_queues(url, 1, note))
            stack.enter_context(clock(own, "--units", "second") if name == "ours" else peer(name, own, phase))
        own = await stack.enter_async_context(exchange_with_queues(url, 1))
        idlers = [
            stack.enter_context(each) for each in (clock(own), peer("celery_minutes", own, 0, TMPDIR=folder))
        ]
        await until(lambda: all(len(each) > 5 for each in heard.values()), 90)
        for each in heard.values():
            each.clear()
        before = list(map(cpu_seconds, idlers))
        await asyncio.sleep(SAMPLES)
        cpu = [
            (cpu_seconds(each) - was) * 1e3 * 60 / SAMPLES for each, was in zip(idlers, before, strict=True)
        ]
        memory = list(map(peak_megabytes, idlers))

    rows = []
    for percentile in 50, 99:
        ours, bare, apscheduler, celery = (
            quantiles(each, n=100, method="inclusive")[percentile - 1] for each in heard.values()
        )
        what = f"boundary to consumer, p{percentile}"
        rows += [
            Row(what, ours, "bare aio-pika", bare, "ms"),
            Row(what, ours, "APScheduler", apscheduler, "ms"),
            Row(what, ours, "Celery beat", celery, "ms"),
        ]
    return [
        *rows,
        Row("idle CPU a minute", cpu[0], "Celery beat", cpu[1], "ms"),
        Row("idle resident memory", memory[0], "Celery beat", memory[1], "MB"),
    ]


async def catch_up(own: OwnExchange, minutes: int, zones: str = "UTC") -> tuple[float, float]:
    """Confirmed ticks a second, and peak memory, of a clock that finds its cursor so far behind."""
    async with open_channel(own.url) as channel:
        for queue in topology.clock_queues(own.exchange):
            await channel.queue_delete(queue)
        await topology.declare_clock_queues(channel, own.exchange)
        checkpoint = Checkpoint(cursor=int(time.time()) - 60 * minutes)
        await send_checkpoint(
            await channel.get_underlay_channel(), topology.lease_queue(own.exchange), checkpoint
        )
    settings = "--units", "minute", "--zone", zones, "--max-catch-up", "400d", "--log-level", "debug"
    with clock(own, *settings) as process:
        while process.popen.poll() is None:
            await asyncio.sleep(0.5)
            sent = 0
            for moment, count in re.findall(r"^(\S+) DEBUG +published (\d+)", process.log, re.MULTILINE):
                if (sent := sent + int(count)) >= minutes * len(zones.split(",")):
                    assert "the rest have them" not in process.log, process.log
                    return sent / (seconds(moment) - logged_at(process, "leading")), peak_megabytes(process)
        raise RuntimeError(process.log)


async def bare_rate(own: OwnExchange, count: int) -> float:
    with peer("pipelined", own, count) as process:
        return count / float(await until(lambda: process.output.strip(), 300))


async def catching_up(url: str) -> list[Row]:
    async with exchange_with_queues(url, 1) as own:

        async def turn() -> tuple[float, ...]:
            zoned, _ = await catch_up(own, 30 * DAY // 50, FIFTY_ZONES)
            return zoned, *await catch_up(own, 30 * DAY), await bare_rate(own, 30 * DAY)

        before = await turn()
        long_rate, long_memory = await catch_up(own, 300 * DAY)
        after = await turn()
    zoned, rate, memory, bare = map(mean, zip(before, after, strict=True))
    return [
        Row("catch up 30 days of minutes", rate, "bare aio-pika", bare, "/s"),
        Row("catch up 300 days", long_rate, "30 days", rate, "/s"),
        Row("peak memory, 300 days", long_memory, "30 days", memory, "MB"),
        Row("catch up in 50 zones", zoned, "one zone", rate, "/s"),
    ]


async def many_queues(url: str) -> list[Row]:
    """A tick counts once for each queue. The broker's rate varies by a quarter from one turn to the next."""
    async with exchange_with_queues(url, 20) as small, exchange_with_queues(url, 200) as large:
        turns = [
            (
                20 * (await catch_up(small, 10_000))[0],
                200 * (await catch_up(large, 1000))[0],
                200 * await bare_rate(large, 1000),
            )
            for _ in range(5)
        ]
    few, many, bare = map(median, zip(*turns, strict=True))
    return [
        Row("deliveries to 200 queues", many, "20 queues", few, "/s"),
        Row("deliveries to 200 queues", many, "bare aio-pika", bare, "/s"),
    ]


async def takeover(url: str, fault: str, *arguments: str) -> float:
    """Seconds from a fault of the leader until a standby has stored its first checkpoint."""
    with own_exchange(url) as own, ExitStack() as stack:
        replicas = [stack.enter_context(clock(own, *arguments)) for _ in range(2)]
        await until(lambda: all(logged_at(each, "connected") for each in replicas))
        await until(lambda: any(logged_at(each, "leading") for each in replicas))
        standby, leader = sorted(replicas, key=lambda each: bool(logged_at(each, "leading")))
        await asyncio.sleep(0.5)
        struck = time.time()
        getattr(leader, fault)()
        return await until(lambda: logged_at(standby, "leading"), 60) - struck


async def failing_over(url: str) -> list[Row]:
    rows = []
    for what, rounds, fault, *arguments in [
        ("kill -9, worst of 5", 5, "kill"),
        ("kill -9, in 50 zones", 1, "kill", "--zone", FIFTY_ZONES),
        ("a freeze, worst of 2", 2, "freeze"),
    ]:
        worst = max([await takeover(url, fault, *arguments) for _ in range(rounds)])
        rows.append(Row(f"takeover after {what}", worst, None, None, "s"))
    return rows


def measure() -> Iterator[Row]:
    with rabbitmq_broker() as url:
        for part in lateness_and_idling, catching_up, failing_over, many_queues:
            yield from asyncio.run(part(url))


if __name__ == "__main__":
    show(measure())
