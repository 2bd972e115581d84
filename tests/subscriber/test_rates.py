"""`rate=`. Only "never over" is asserted: how near to it a backlog comes is in benchmarks/."""

import asyncio
import time
from random import Random

import pytest

from haspassed import Subscriber
from haspassed.stores.memory import MemoryTransaction
from haspassed.subscriber import rates
from haspassed.subscriber.rates import Pace, read_rate
from haspassed.testing import FakeClock
from tests.support.processes import HASPASSED, until


def most_in_a_second(starts):
    starts = sorted(starts)
    return max(sum(0 <= other - each < 1 for other in starts) for each in starts)


@pytest.mark.parametrize("text", ["25/m", " 25 / Min ", "25 per minute"])
def test_a_rate_as_people_write_it(text):
    assert read_rate(text) == (25, 60)


@pytest.mark.parametrize("text", ["1/s", "7/s", "100/s", "90/m", "3/h"])
def test_runs_that_start_anywhere_in_their_slots_keep_to_the_rate(text, monkeypatch, host_time):
    """Three replicas, of which one is slow. They ask at random moments, and for a while not at all."""
    random, tx, rate, starts = Random(20), MemoryTransaction(""), read_rate(text), []
    monkeypatch.setattr(rates, "monotonic", host_time)
    paces = [Pace("charge", rate) for _ in range(3)]
    while len(starts) < 400:
        pace = random.choice(paces)
        host_time.seconds = max(host_time(), pace.ask_at) + random.choice([0, 0, 0.01, 0.1, rate.period])
        pace.slack = max(pace.slack, random.choice([0, 0, 0, 0.3]) * (pace is paces[0]))
        starts += (random.choice([each.opens, each.closes]) for each in pace.take(tx, random.randint(1, 50)))
    starts.sort()
    assert (
        min(last - first for first, last in zip(starts, starts[rate.runs :], strict=False))
        > rate.period - 1e-5
    )


async def test_a_run_that_has_missed_its_slot_does_not_start_in_a_burst(sqlite_url):
    billing, starts = Subscriber("billing", zone="UTC", store=sqlite_url), []

    @billing.countdown("charge", concurrency=20, rate="30/s")
    async def charge(due):
        starts.append(time.monotonic())
        time.sleep(0.4 * (len(starts) == 3))  # it blocks the loop, and so the runs that have the next slots

    await charge.start_many(map(str, range(45)), at="2026-01-01T00:00Z")
    async with billing.lifespan("local://"):
        await until(lambda: len(starts) == 45)
    assert most_in_a_second(starts) <= 30


APP = """
import os, time
from haspassed import Subscriber
from haspassed.subscriber.worker import heartbeat

heartbeat.INTERVAL = 0.2
billing = Subscriber("billing", zone="UTC", store=os.environ["STORE"])

@billing.countdown("charge", concurrency=10, rate="30/s")
def charge(due, db):
    os.write(1, f"{time.monotonic()}\\n".encode())
"""


async def test_a_backlog_keeps_to_the_rate_over_all_replicas_and_through_a_kill(
    spawn, tmp_path, postgresql_url
):
    (tmp_path / "app.py").write_text(APP)
    command = *HASPASSED, "subscribe", "app:billing", "--broker", "local://"
    replicas = [spawn(*command, cwd=tmp_path, env={"STORE": postgresql_url}) for _ in range(2)]
    billing = Subscriber("billing", zone="UTC", store=postgresql_url)
    await until(lambda: all("this host's time" in each.log for each in replicas), 60)
    await billing.countdown("charge")(print).start_many(map(str, range(90)), at="2026-01-01T00:00Z")
    await until(lambda: all(each.output for each in replicas))
    replicas[0].kill()

    async def is_done():
        await asyncio.sleep(0.1)
        return not await billing.pending(limit=1)

    await until(is_done, 60)
    starts = [float(line) for each in replicas for line in each.output.split()]
    assert (len(starts) >= 90, most_in_a_second(starts) <= 30) == (True, True)
    await billing._access.store.close()


async def test_a_fake_clock_ignores_it():
    billing, fired = Subscriber("billing", zone="UTC"), []
    charge = billing.countdown("charge", concurrency=1, rate="1/h")(fired.append)
    async with FakeClock(billing) as clock:
        await charge.start_many(["a", "b", "c"], minutes=1)
        await clock.advance(minutes=1)
    assert len(fired) == 3


async def test_work_that_only_moves_takes_no_slot(subscriber_on, replica):
    shop, sent = subscriber_on("memory://", zone="UTC"), []
    mail = shop.countdown("mail", concurrency=5, rate="1/h", during="08:00-21:00")(sent.append)
    await mail.start_many(map(str, range(10)), minutes=1, zone="Asia/Tokyo")
    await mail.start("in its hours", minutes=2)
    await (await replica(shop)).hear("2027-03-25T15:02:00Z")
    assert [due.key for due in sent] == ["in its hours"]
