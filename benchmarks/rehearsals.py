"""Rehearsals, and what catching up in step costs on a calm day."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.table import Row, show
from haspassed import MonthHasPassed, Subscriber
from haspassed.testing import OutcomeChanged, rabbitmq_broker, rehearse_sync
from haspassed.testing.exchange import own_exchange
from tests.subscriber.rig import metric
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED, Process
from tests.testing.faulty import SERVICES, rehearse_service

SEEDS = 20
TICKS = 15

SERVICES_IN_STEP = """
import os, time
from haspassed import SecondHasPassed, Subscriber

def make(name, **options):
    subscriber = Subscriber(name, zone="UTC", store=os.environ["STORE"], **options)
    @subscriber.on(SecondHasPassed)
    async def second(tick):
        print(time.time() - tick.end.timestamp(), flush=True)
        if name == "policies":
            await subscriber.publish("expired")
    if name != "policies":
        subscriber.on_event("expired", name="stop")(id)
    return subscriber

policies, waiting, free = make("policies"), make("waiting"), make("free", in_step=False)
"""


def thirty_rehearsals() -> float:
    policies, billing, ended = Subscriber("policies", zone="UTC"), Subscriber("billing", zone="UTC"), {}
    invoices = {}

    @policies.countdown("expiry")
    async def expire(due):
        await policies.publish("expired")

    @billing.on_event("expired")
    async def stop(event):
        ended[event.subject] = event.time

    @billing.on(MonthHasPassed, after=policies)
    async def close(tick):
        invoices.setdefault(tick.id, sum(at < tick.end for at in ended.values()))

    def story(clock):
        ended.clear()
        invoices.clear()
        for number in range(100):
            expire.start_sync(f"p{number}", days=1 + number % 40)
        clock.advance_sync(days=40)
        return invoices

    began = time.perf_counter()
    rehearse_sync(story, policies, billing, start="2028-01-05T12:00Z")
    return time.perf_counter() - began


def seeds_that_raise(name: str, *, repaired: bool) -> int:
    raised = 0
    for seed in range(SEEDS):
        try:
            rehearse_service(name, repaired=repaired, seed=seed)
        except OutcomeChanged:
            raised += 1
    return raised


def calm_day(postgres: Postgres, folder: str) -> list[float]:
    """The median milliseconds from a tick's end to its handler, with `in_step` and without."""
    Path(folder, "app.py").write_text(SERVICES_IN_STEP)
    with ExitStack() as stack:
        own = stack.enter_context(own_exchange(stack.enter_context(rabbitmq_broker())))
        own.subscribers.update(names := ("policies", "waiting", "free"))
        env = {"HASPASSED_BROKER": own.url, "HASPASSED_EXCHANGE": own.exchange}
        env["STORE"] = stack.enter_context(postgres.database())
        commands = [("subscribe", f"app:{name}") for name in names] + [("run", "--units", "second")]
        processes = [
            stack.enter_context(Process(*HASPASSED, *each, env=env, cwd=folder)) for each in commands
        ]
        time.sleep(20 + TICKS)  # the first report that is taken comes within 10 s of the first event
        view = Subscriber("waiting", zone="UTC", store=env["STORE"])
        assert metric(view, "publisher_behind", publisher="policies") == 0
        lags = ([float(line) for line in each.output.split()[-TICKS:]] for each in processes[1:3])
        return [1000 * statistics.median(each) for each in lags]


def measure() -> Iterator[Row]:
    yield Row("30 rehearsals of 40 days", min(thirty_rehearsals() for _ in range(2)), None, None, "s")
    with TemporaryDirectory() as folder, Postgres(find_postgres(), fsync=True) as postgres:
        waiting, free = calm_day(postgres, folder)
        yield Row("from a tick to its handler, in step", waiting, "`in_step=False`", free, "ms")
    found = min(seeds_that_raise(name, repaired=False) for name in SERVICES)
    yield Row(f"seeds that find the hardest of {len(SERVICES)} faults", found, "all", SEEDS, "")
    accused = sum(seeds_that_raise(name, repaired=True) for name in SERVICES)
    yield Row("rehearsals that accuse a repaired service", accused, "all", SEEDS * len(SERVICES), "")


if __name__ == "__main__":
    show(measure())
