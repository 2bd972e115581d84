"""The clock's peers, each as a process: `python -m benchmarks.clock_peers NAME URL EXCHANGE N`.

Each imports only its own library, since its memory is measured too.
"""

import math
import sys
import tempfile
import time
from datetime import UTC, datetime

BODY = b"x" * 330  # as long as a tick
IN_FLIGHT = 200


async def _publisher(url: str, name: str):
    import aio_pika

    channel = await (await aio_pika.connect(url)).channel()
    exchange = await channel.get_exchange(name)
    return lambda: exchange.publish(aio_pika.Message(BODY, delivery_mode=2), "tick", mandatory=False)


def bare(url: str, exchange: str, phase: float) -> None:
    """One confirmed message at `phase` past each second."""
    import asyncio

    async def main() -> None:
        publish = await _publisher(url, exchange)
        while True:
            await asyncio.sleep(1 - (time.time() - phase) % 1)
            await publish()

    asyncio.run(main())


def pipelined(url: str, exchange: str, count: float) -> None:
    """Print the seconds that so many messages take, with a full window of confirms in flight."""
    import asyncio

    async def main() -> None:
        publish, remaining = await _publisher(url, exchange), iter(range(int(count)))

        async def lane() -> None:
            for _ in remaining:
                await publish()

        began = time.monotonic()
        await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
        print(time.monotonic() - began, flush=True)

    asyncio.run(main())


def apscheduler(url: str, exchange: str, phase: float) -> None:
    import asyncio

    from apscheduler.schedulers.asyncio import AsyncIOScheduler

    async def main() -> None:
        publish, scheduler = await _publisher(url, exchange), AsyncIOScheduler(timezone=UTC)

        async def job() -> None:
            await publish()

        start = datetime.fromtimestamp(int(time.time()) + phase, UTC)
        scheduler.add_job(job, "interval", seconds=1, start_date=start)
        scheduler.start()
        await asyncio.Event().wait()

    asyncio.run(main())


def celery_seconds(url: str, exchange: str, phase: float) -> None:
    """Beat's crontab stops at minutes and its intervals drift, so it gets a schedule that does neither."""
    from celery.schedules import BaseSchedule, schedstate

    class EachSecond(BaseSchedule):
        def is_due(self, last_run_at: datetime) -> schedstate:
            now = time.time() - phase
            return schedstate(math.floor(last_run_at.timestamp() - phase) < math.floor(now), 1 - now % 1)

    _beat(url, exchange, EachSecond(), scheduler="celery.beat:Scheduler")


def celery_minutes(url: str, exchange: str, _: float) -> None:
    from celery.schedules import crontab

    _beat(url, exchange, crontab())


def _beat(url: str, exchange: str, schedule: object, **options: str) -> None:
    from celery import Celery
    from kombu import Exchange, Queue

    app = Celery(broker=url)
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        task_queues=[Queue("tick", Exchange(exchange, "topic"), "tick", no_declare=True)],
        task_default_queue="tick",
        beat_schedule={"tick": {"task": "tick", "schedule": schedule}},
    )
    app.Beat(schedule=f"{tempfile.gettempdir()}/schedule", quiet=True, **options).run()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], sys.argv[3], float(sys.argv[4]))
