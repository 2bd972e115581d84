"""What work costs on PostgreSQL: statements, as the server logs them, rows read, and connections."""

import asyncio
import logging
from contextlib import asynccontextmanager

import pytest
from prometheus_client import CollectorRegistry
from sqlalchemy import text
from sqlalchemy.orm import Session

from haspassed import MinuteHasPassed, Subscriber
from haspassed.stores.engines import Surplus
from haspassed.stores.records import Want
from haspassed.stores.sql.base import Sql
from haspassed.subscriber.keys import keys as keys_module
from haspassed.subscriber.keys.starting import start_keys
from haspassed.subscriber.worker import attempt, chores
from tests.subscriber.rig import write
from tests.support.processes import until

MIDNIGHT = "2027-03-26T00:00:00Z"

pytestmark = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


@pytest.fixture
def statements(postgres, sql_url):
    with postgres.statements(sql_url) as since_last_time:
        yield since_last_time


@pytest.fixture
def rows_read(monkeypatch):
    """Counts the rows that the store's statements return."""
    counts, run = [], Sql._run

    def run_and_count(*arguments, **values):
        counts.append(len((answer := run(*arguments, **values)).rows))
        return answer

    monkeypatch.setattr(Sql, "_run", run_and_count)
    return counts


@asynccontextmanager
async def serving(running):
    task = asyncio.ensure_future(running.worker.serve())
    try:
        yield
    finally:
        await running.stop()
        await task


def connections(engine):
    with engine.connect() as db:
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return (
            db.scalar(text(f"{query} AND backend_type = 'client backend'"))
            - engine.pool.checkedin()
            - engine.pool.checkedout()
        )


@pytest.mark.parametrize(
    ("with_db", "concurrency", "most"), [(False, None, 5), (True, None, 9), (True, 20, 6.5)]
)
async def test_the_statements_of_a_key(
    statements, subscriber_on, replica, sql_url, books, with_db, concurrency, most
):
    billing, done = subscriber_on(sql_url), []

    async def without(due):
        done.append(due)

    async def writing(due, db):
        done.append(await write(db, due.key))

    charge = billing.countdown("charge", concurrency=concurrency)(writing if with_db else without)
    running = await replica(billing)
    async with serving(running):
        for count, instant in (40, MIDNIGHT), (200, "2027-03-27T00:00:00Z"):  # the first opens connections
            await charge.start_many(map(str, range(count)), at=instant)
            await running.store_time(instant)
            done.clear(), statements(), running.worker.wake()
            await until(lambda count=count: len(done) == count)
            await running.worker.drained()
    assert 3 <= len(statements()) / count <= most


async def test_the_statements_of_an_event_and_of_idling(statements, sql_url, haspassed_exchange, host_time):
    """The host's time stands still: no clock runs, so an event in the next minute would wait for its tick."""
    shop, billing = (Subscriber(name, zone="UTC", store=sql_url) for name in ("shop", "billing"))
    own, heard = haspassed_exchange, asyncio.Queue()
    billing.on_event("sold", name="book")(heard.put)
    billing.on(MinuteHasPassed, name="sweep")(repr)
    async with billing.lifespan(own.url, exchange=own.exchange):
        async with shop.lifespan(own.url, exchange=own.exchange):
            for count in 1, 40:
                statements()
                for _ in range(count):
                    await shop.publish("sold")
                    await heard.get()
            assert 5 <= len(statements()) / 40 <= 27
        seen = []

        def beats():
            seen.extend(statements())
            return [index for index, each in enumerate(seen) if "haspassed_heartbeats AS h" in each]

        await until(lambda: len(beats()) >= 6)
    assert 2 <= (beats()[5] - beats()[2]) / 3 <= 8


async def test_keys_behind_their_own_failed_work_cost_other_keys_nothing(
    statements, subscriber_on, replica, sql_url, caplog
):
    caplog.set_level(logging.CRITICAL, "haspassed")
    billing, done = subscriber_on(sql_url), []
    charge = billing.countdown("charge", batch=500)(lambda dues: 1 / 0)
    expire = billing.countdown("expire")(lambda due: done.append(due.key))
    await charge.start_many(keys := [f"behind {number}" for number in range(1100)], days=1)
    await expire.start_many(keys, days=1)
    await expire.start_many(free := [f"free {number:02}" for number in range(50)], days=1)
    await (running := await replica(billing)).operator.pause("expire")
    await running.hear(MIDNIGHT)
    await running.operator.resume("expire")
    statements()
    await running.worker.drain()
    assert done == free
    assert len(statements()) / 50 <= 5


async def test_a_batch_reads_no_more_of_a_large_backlog_than_it_takes(subscriber_on, replica, engine):
    billing = subscriber_on(engine)
    await billing.countdown("charge", batch=500)(print).start_many(map(str, range(20_000)), days=1)
    await (running := await replica(billing)).store_time(MIDNIGHT)
    read = (
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'haspassed_work'"
    )

    def rows_read_by_a_step(tx):
        [[before]], want = tx._select(read), Want("charge", "key", 0, 500, False)
        assert len(tx.look([want], {"key charge": 0}, 500).rows) == 500
        tx.park(want, {"key charge": 0})
        return tx._select(read)[0][0] - before

    for statistics in "SELECT 1", "ANALYZE":
        with engine.begin() as db:
            db.execute(text(statistics))
        assert 1000 <= await running.worker.link.once(rows_read_by_a_step) < 3000, statistics


@pytest.mark.parametrize("with_db", [False, True])
async def test_many_starts_in_one_handler_cost_the_same_each(
    subscriber_on, replica, sql_url, monkeypatch, with_db
):
    billing, applied = subscriber_on(sql_url), []
    remind = billing.countdown("remind")(print)
    monkeypatch.setattr(keys_module, "start_keys", lambda *each: applied.append(1) or start_keys(*each))

    def start_all(due, db=None):
        for number in range(100):
            remind.start_sync(str(number), days=9, replace=False)

    await billing.countdown("plan")(start_all if with_db else lambda due: start_all(due)).start("k", days=1)
    await (await replica(billing)).hear(MIDNIGHT)
    assert (len(await billing.pending()), 100 <= len(applied) <= 201) == (100, True)


async def test_reading_costs_no_more_for_all_that_a_store_holds(subscriber_on, replica, sql_url, rows_read):
    billing, began, go, registry = (
        subscriber_on(sql_url),
        asyncio.Event(),
        asyncio.Event(),
        CollectorRegistry(),
    )
    billing.on_event("sold", name="book")(repr)
    others = [billing.countdown(f"other {number}")(print) for number in range(100)]

    @billing.countdown("charge", batch=2000)
    async def charge(dues):
        began.set()
        await go.wait()

    registry.register(billing.metrics())
    await charge.start_many(map(str, range(2000)), days=1)
    for each in others:
        await each.start("later", days=9)
    running = await replica(billing)
    for state in "paused", "deferred":
        row = (await running.store.read("policies", lambda tx: tx.by_key("other 0", "", 1)))[0]
        rows = [row._replace(key=f"{state} {n}", state=state, retry_at_ms=2**50) for n in range(2000)]
        await running.store.write("policies", lambda tx, rows=rows: tx.put(rows))
    await running.store.write("policies", lambda tx: tx.remember(dict.fromkeys(map(str, range(2000))), 2**40))
    await running.store_time(MIDNIGHT)
    running.stop_beating()
    await running.worker._step(0)
    await began.wait()
    for read in (
        lambda: charge.get("7"),
        lambda: billing.pending(limit=10),
        lambda: billing.pending(limit=10, state="paused"),
        lambda: billing.pending(limit=10, state="failing"),
        lambda: asyncio.to_thread(list, registry.collect()),
    ):
        rows_read.clear()
        assert await read()
        assert (len(rows_read) <= 15, sum(rows_read) < 500) == (True, True), rows_read
    go.set()


@pytest.mark.parametrize("with_db", [False, True])
async def test_runs_that_wait_for_one_locked_key_take_few_connections_and_stop_nothing_else(
    subscriber_on, replica, sql_url, engine, monkeypatch, with_db
):
    for module in attempt, chores:
        monkeypatch.setattr(module, "LOCK_PATIENCE", 0.05)
    monkeypatch.setattr(chores, "EVERY", 0.05)
    billing, done, most = subscriber_on(sql_url), [], 0
    summary = billing.countdown("summary")(print)

    def restart(due, db=None):
        summary.start_sync("held", days=30)

    charge = billing.countdown("charge", concurrency=10)(restart if with_db else lambda due: restart(due))
    await charge.start_many(map(str, range(40)), hours=1)
    await billing.countdown("unrelated")(done.append).start_many(map(str, range(100, 120)), hours=2)
    await (running := await replica(billing)).store_time(MIDNIGHT)

    def all_are_waiting():
        nonlocal most
        most = max(most, connections(engine))
        return len(done) == 20 and running.worker.gauges()[0]["charge"] == (10 if with_db else 40)

    with Session(engine) as db:
        await summary.start("held", days=9, db=db)
        async with serving(running):
            await until(all_are_waiting, 10)
            db.commit()
            await until(lambda: not billing.pending_sync(countdown=charge))
    assert most <= 19


async def test_connections_close_after_a_backlog(subscriber_on, replica, sql_url, engine):
    billing, barrier = subscriber_on(sql_url), asyncio.Barrier(20)

    @billing.countdown("charge", concurrency=20)
    async def charge(due, db):
        await barrier.wait()

    await charge.start_many(map(str, range(20)), days=1)
    await (running := await replica(billing)).hear(MIDNIGHT)
    assert connections(engine) > 20
    for _ in range(Surplus.LOOKS):  # one each second
        await running.worker.do_chores()
    await until(lambda: connections(engine) <= 4)


async def test_a_full_server_means_a_wait(subscriber_on, replica, sql_url, engine, books):
    role = f"limited_{engine.url.database}"
    with engine.begin() as db:
        db.execute(text(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 6"))
        db.execute(text(f"GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON books TO {role}"))
    billing = subscriber_on(sql_url.replace("postgres@", f"{role}@"))

    @billing.countdown("charge", concurrency=20)
    async def charge(due, db):
        await asyncio.sleep(0.02)
        await write(db, due.attempt)

    await charge.start_many(map(str, range(40)), days=1)
    await (running := await replica(billing)).hear(MIDNIGHT)
    assert (books(), running.worker.link.had_trouble.is_set()) == (["1"] * 40, True)


async def test_postgresql_compiles_no_report_and_keeps_its_setting_for_others(subscriber_on, engine):
    policies = subscriber_on(engine)
    await policies.countdown("expiry")(print).start("k", days=1)
    setting = "SELECT current_setting('jit')"
    assert await policies._access.store.read(policies.name, lambda tx: tx._select(setting)[0][0]) == "off"
    with engine.connect() as connection:
        assert connection.scalar(text(setting)) == "on"
