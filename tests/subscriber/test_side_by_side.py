"""`concurrency=`: what runs at once, and what keeps its order."""

import asyncio
import threading
from collections import defaultdict
from random import Random

import pytest
import sqlalchemy as sa

from haspassed import DayHasPassed, HourHasPassed
from haspassed.testing import FakeClock
from tests.subscriber.rig import write
from tests.support.processes import until

on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)
MIDNIGHT = "2027-03-26T00:00:00Z"


class Gate:
    """Holds the work that comes to it, until it is opened."""

    def __init__(self):
        self.waiting = []
        self._open = threading.Event()
        self.open = self._open.set

    def plain(self, what):
        self.waiting.append(what)
        assert self._open.wait(60)

    async def awaited(self, what):
        self.waiting.append(what)
        await until(self._open.is_set, 60)


@on_postgresql
@pytest.mark.parametrize("kind", ["async", "plain", "async db", "plain db"])
@pytest.mark.parametrize("batch", [None, 2])
async def test_each_replica_fills_its_slots_earliest_first(
    subscriber_on, replica, sql_url, books, kind, batch
):
    gate, replicas = Gate(), []

    def keys_of(dues):
        return [due.key for due in (dues if batch else [dues])]

    async def with_db(dues, db):
        await gate.awaited(keys_of(dues))
        for key in keys_of(dues):
            await write(db, key)

    handler = {
        "async": lambda dues: gate.awaited(keys_of(dues)),
        "plain": lambda dues: gate.plain(keys_of(dues)),
        "async db": with_db,
        "plain db": lambda dues, db: [gate.plain(keys_of(dues)), *(write(db, key) for key in keys_of(dues))],
    }[kind]
    for _ in range(2):
        billing = subscriber_on(sql_url)
        charge = billing.countdown("charge", concurrency=3, batch=batch)(handler)
        replicas.append(await replica(billing))
    keys = [f"{number:02}" for number in range(20)]
    for number, key in enumerate(keys):
        await charge.start(key, minutes=1 + number)
    working = asyncio.gather(*(each.hear(MIDNIGHT) for each in replicas))
    await until(lambda: len(gate.waiting) >= 6)
    # Two replicas that go for one batch can each win a part of it.
    sizes = sorted(len(each) for each in gate.waiting for _ in each)
    assert (len(gate.waiting), sizes[-1]) == (6, batch or 1)
    assert sorted(key for each in gate.waiting for key in each) == keys[: len(sizes)]
    assert sorted(run["size"] for run in await replicas[0].runs()) == sizes
    gate.open()
    await working
    assert sorted(key for each in gate.waiting for key in each) == keys
    assert sorted(books()) == (keys if "db" in kind else [])


async def test_concurrent_work_holds_back_only_its_own_key(subscriber_on, replica, store_url):
    billing, gate, done = subscriber_on(store_url), Gate(), []
    charge = billing.countdown("charge", concurrency=1)(lambda due: gate.awaited(due.key))
    expire = billing.countdown("expiry")(lambda due: done.append(due.key))
    billing.on(DayHasPassed, name="export", concurrency=1)(lambda tick: gate.awaited(tick.date.day))
    billing.on(DayHasPassed, name="close")(lambda tick: done.append(tick.date.day))
    await charge.start_many(["a", "b"], days=1)
    await expire.start_many(["a", "b", "c"], days=2)
    working = asyncio.ensure_future((await replica(billing)).hear("2027-03-28T00:00:00Z"))
    await until(lambda: len(done) == 4 and len(gate.waiting) == 2)
    assert (done, set(gate.waiting)) == ([25, 26, "c", 27], {25, "a"})
    gate.open()
    await working
    assert (done[4:], [each for each in gate.waiting if isinstance(each, int)]) == (["a", "b"], [25, 26, 27])


async def test_concurrent_work_waits_for_the_ordered_work_before_it(subscriber_on, replica, store_url):
    billing, gate, done = subscriber_on(store_url), Gate(), []
    charge = billing.countdown("charge", concurrency=5)(lambda due: done.append(due.key))
    billing.on(DayHasPassed, name="rates")(lambda tick: gate.awaited(tick))
    await charge.start("before", hours=1)
    await charge.start("after", days=1)
    running = await replica(billing)
    working = asyncio.ensure_future(running.hear(MIDNIGHT))
    rounds = await until(lambda: gate.waiting and done and running.worker.busy_steps)
    await until(lambda: running.worker.busy_steps > rounds + 2)
    assert done == ["before"]
    gate.open()
    await working
    assert done == ["before", "after"]


@pytest.mark.parametrize(
    ("store_url", "seed"),
    [*(("memory", seed) for seed in range(3)), ("sqlite", 0), ("postgresql", 1), ("django_postgresql", 2)],
    indirect=["store_url"],
)
async def test_a_keys_work_keeps_its_order_across_countdowns_and_replicas(
    subscriber_on, replica, store_url, seed
):
    random, seen, ordered, busy = Random(seed), defaultdict(list), [], set()
    options = [{"concurrency": 4}, {}, {"concurrency": 2, "batch": 3}, {"batch": 2}, {"concurrency": 1}, {}]
    random.shuffle(options)

    def handler(rank):
        async def note(dues):
            dues = dues if isinstance(dues, list) else [dues]
            mine = {due.key for due in dues} | (set() if "concurrency" in options[rank] else {"the order"})
            assert not mine & busy
            busy.update(mine)
            for _ in range(random.randrange(30)):
                await asyncio.sleep(0)
            for due in dues:
                seen[due.key].append((due.at, rank))
                if "the order" in mine:
                    ordered.append((due.at, rank, due.key))
                if len(seen[due.key]) > 5:
                    await countdowns[rank].cancel(due.key)
            busy.difference_update(mine)

        return note

    replicas = []
    for _ in range(1 if store_url == "memory://" else 3):
        billing = subscriber_on(store_url)
        countdowns = [
            billing.countdown(f"c{rank}", **each)(handler(rank)) for rank, each in enumerate(options)
        ]
        replicas.append(await replica(billing))
    for countdown in countdowns:
        for key in "abcdefgh":
            await countdown.start(key, hours=random.randint(1, 5), repeat=random.choice([None, 1, 2]))
    await asyncio.gather(*(each.hear(MIDNIGHT) for each in replicas))
    assert {run["status"] for run in await replicas[0].runs()} == {"successful"}
    assert len(seen) == 8
    for firings in seen.values():
        assert (firings, {rank for _, rank in firings}) == (sorted(set(firings)), set(range(6)))
    assert len(ordered) == len(set(ordered)) >= 24


@on_postgresql
async def test_a_small_pool_is_a_wait(subscriber_on, replica, engine, books):
    small = sa.create_engine(engine.url, pool_size=2, max_overflow=0)
    billing = subscriber_on(small)
    charge = billing.countdown("charge", concurrency=20)(lambda due, db: write(db, due.key))
    await charge.start_many(map(str, range(30)), days=1)
    await (running := await replica(billing)).hear(MIDNIGHT)
    assert len(set(books())) == 30
    await running.stop()
    small.dispose()


async def test_the_fake_clock_runs_everything_in_one_slot(subscriber_on):
    billing, seen = subscriber_on(None), []

    async def note(event):
        await asyncio.sleep(0.01 if not seen else 0)
        seen.append(getattr(event, "key", "tick"))

    billing.on(HourHasPassed, concurrency=1)(note)
    charge, expire = billing.countdown("charge", concurrency=9)(note), billing.countdown("expiry")(note)
    async with FakeClock(billing, start=MIDNIGHT) as clock:
        await charge.start_many(["b", "c"], hours=1)
        await expire.start("a", hours=1)
        await clock.tick(HourHasPassed)
    assert seen == ["tick", "b", "c", "a"]


@pytest.mark.parametrize(
    ("concurrency", "message"), [(0, "1 to 1000"), ("5", "whole number"), (2, "must be 1")]
)
def test_a_bad_concurrency_is_refused(subscriber_on, concurrency, message):
    with pytest.raises((ValueError, TypeError), match=message):
        subscriber_on(None).on(DayHasPassed, name="close", concurrency=concurrency)(print)


async def test_a_bad_key_is_found_while_other_batches_succeed(subscriber_on, replica):
    billing, turns = subscriber_on("memory://"), []

    @billing.countdown("mail", batch=16, concurrency=8)
    async def mail(dues):
        turns.append([due.key for due in dues])
        await asyncio.sleep(0)
        assert all(due.key != "0003" for due in dues)

    await mail.start_many([f"{number:04}" for number in range(4000)], days=1)
    await (await replica(billing)).hear("2027-03-26T00:00:00Z")
    assert [each.key for each in await billing.pending()] == ["0003"]
    assert sum("0003" in keys for keys in turns) <= 8
