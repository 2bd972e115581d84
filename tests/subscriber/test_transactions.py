"""What commits together."""

import asyncio
import threading

import pytest
from sqlalchemy import event, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from haspassed import DayHasPassed
from tests.subscriber.rig import write
from tests.support.processes import until


@pytest.fixture
async def async_engine(engine):
    driver = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+psycopg"}[engine.name]
    async_engine = create_async_engine(engine.url.set(drivername=driver))
    yield async_engine
    await async_engine.dispose()


@pytest.mark.parametrize("opened", [Session, lambda engine: engine.connect(), "scoped"])
async def test_a_callers_sync_transaction_decides(subscriber_on, sql_url, engine, books, opened):
    expire = subscriber_on(sql_url).countdown("expiry")(print)
    db = scoped_session(sessionmaker(engine)) if opened == "scoped" else opened(engine)
    for key, end in ("lost", db.rollback), ("kept", db.commit):  # the first also has to make the tables
        write(db, key)
        expire.start_sync(key, days=1, db=db)
        assert (await expire.remaining(key, db=db), await expire.remaining(key)) == (1, None)
        end()
    await expire.cancel("kept", db=db)
    db.close()
    assert (books(), await expire.remaining("lost"), await expire.remaining("kept")) == (["kept"], None, 1)


@pytest.mark.parametrize("opened", [AsyncSession, lambda engine: engine.connect()])
async def test_a_callers_async_transaction_decides(subscriber_on, async_engine, books, opened):
    expire = subscriber_on(async_engine).countdown("expiry")(print)
    async with opened(async_engine) as db:
        for key, end in ("lost", db.rollback), ("kept", db.commit):
            await expire.start(key, days=1, db=db)
            await write(db, key)
            await end()
        with pytest.raises(TypeError, match="without _sync"):
            expire.start_sync("k", days=1, db=db)
    assert (books(), await expire.remaining("lost"), expire.remaining_sync("kept")) == (["kept"], None, 1)


@pytest.mark.parametrize("kind", ["async", "plain"])
@pytest.mark.parametrize("given", ["url", "engine", "async engine", "autocommit engine"])
async def test_a_handlers_own_commit_cannot_split_its_writes_from_its_progress(
    subscriber_on, replica, sql_url, engine, async_engine, books, kind, given
):
    autocommit = engine.execution_options(isolation_level="AUTOCOMMIT")
    stores = {"url": sql_url, "engine": engine, "async engine": async_engine, "autocommit engine": autocommit}
    policies, fail = subscriber_on(stores[given]), [True]
    expire = policies.countdown("expiry")(print)

    def plain(tick, db):
        write(db, tick.date)
        db.commit()
        expire.start_sync("k", days=5)
        write(db, "undone")
        db.rollback()
        if fail:
            raise RuntimeError(fail.pop())

    async def asynchronous(tick, db):
        await db.run_sync(lambda session: plain(tick, session))

    policies.on(DayHasPassed, name="close")(plain if kind == "plain" else asynchronous)
    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    assert (books(), await expire.remaining("k")) == ([], None)
    await running.wait(1)
    assert (books(), await expire.remaining("k")) == (["2027-03-25"], 5)


async def test_calls_on_a_handlers_session_keep_their_order_and_follow_its_rollback(
    subscriber_on, replica, engine
):
    policies = subscriber_on(engine)
    expire = policies.countdown("expiry")(print)

    @policies.on(DayHasPassed)
    async def close(tick, db):
        await expire.cancel("k")
        await expire.start("k", days=3, db=db)
        await db.commit()
        await expire.start("without db", days=4)
        await expire.start("undone", days=3, db=db)
        await db.rollback()
        assert await expire.remaining("undone", db=db) is None

    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert [await expire.remaining(key) for key in ("k", "without db", "undone")] == [3, 4, None]


async def test_countdown_calls_of_a_failed_handler_are_undone(subscriber_on, replica, store_url):
    policies = subscriber_on(store_url)
    expire = policies.countdown("expiry")(print)

    @policies.on(DayHasPassed)
    async def close(tick):
        await expire.start("new", days=3)
        await expire.cancel("old")
        raise RuntimeError

    await expire.start("old", days=3)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert (await expire.remaining("new"), await expire.remaining("old")) == (None, 2)


async def test_a_task_that_outlives_its_handler_is_on_its_own(subscriber_on, replica):
    policies, go, tasks = subscriber_on("memory://"), asyncio.Event(), []
    expire = policies.countdown("expiry")(print)

    async def later():
        await go.wait()
        await expire.start("k", days=3)

    @policies.on(DayHasPassed)
    async def close(tick):
        tasks.append(asyncio.create_task(later()))

    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    go.set()
    await tasks[0]
    assert await expire.remaining("k") == 3


async def test_a_handler_without_db_may_write_to_the_same_database(subscriber_on, replica, engine, books):
    policies = subscriber_on(engine)
    expire = policies.countdown("expiry")(print)

    @policies.on(DayHasPassed)
    def close(tick):
        expire.start_sync("k", days=1)
        with engine.begin() as connection:
            write(connection, tick.date)

    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert books() == ["2027-03-25"]


async def test_of_two_replicas_at_work_at_once_only_one_wins_each_day(subscriber_on, replica, sql_url, books):
    replicas = []
    for _ in range(2):
        policies = subscriber_on(sql_url)
        expire = policies.countdown("expiry", batch=3)(lambda dues, db: [write(db, due.key) for due in dues])
        policies.on(DayHasPassed, name="close")(lambda tick, db: write(db, tick.date))
        replicas.append(await replica(policies))
    keys = [f"key {number:02}" for number in range(20)]
    await expire.start_many(keys, days=3)
    await asyncio.gather(*(each.hear("2027-04-25T00:00:00Z") for each in replicas))
    lines = books()
    assert len(lines) == len(set(lines)) == 31 + 20
    assert [line for line in lines if line not in keys] == sorted(set(lines) - set(keys))


async def test_a_timed_out_thread_never_commits_and_is_not_rerun_until_it_ends(
    subscriber_on, replica, sql_url, books
):
    policies, release, threads, refusals = subscriber_on(sql_url), threading.Event(), [], []

    @policies.on(DayHasPassed, timeout=0.5)
    def slow(tick, db):
        threads.append(threading.current_thread())
        write(db, f"slow {len(threads)}")
        release.wait(60)
        for late in (lambda: write(db, "late"), db.commit, lambda: expire.start_sync("late", days=1)):
            try:
                len(threads) > 1 or late()
            except Exception as error:
                refusals.append(error)

    expire = policies.countdown("expiry")(lambda due, db: write(db, "not held back"))
    await expire.start("k", days=1)
    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    await running.wait(600)
    assert (books(), len(threads)) == (["not held back"], 1)
    release.set()

    async def rerun():
        await running.wait(1)
        return len(threads) > 1

    await until(rerun)
    assert (books(), len(refusals)) == (["not held back", "slow 2"], 3)
    assert [run["status"] for run in await running.runs() if run["name"] == "slow"] == [
        "terminated",
        "successful",
    ]


async def test_a_timeout_interrupts_a_statement(subscriber_on, replica, sql_url, books):
    policies = subscriber_on(sql_url)
    endless = text("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n")

    @policies.on(DayHasPassed, timeout=0.3)
    def plain(tick, db):
        write(db, "plain")
        db.execute(endless)

    @policies.on(DayHasPassed, timeout=0.3)
    async def asynchronous(tick, db):
        await write(db, "async")
        await db.execute(endless)

    policies.on(DayHasPassed, name="after")(lambda tick, db: write(db, "after"))
    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    assert books() == ["after"]
    assert sorted(run["status"] for run in await running.runs()) == ["successful", "terminated", "terminated"]


async def test_a_write_that_fails_only_at_commit_is_the_handlers_failure(
    subscriber_on, replica, engine, books
):
    policies = subscriber_on(engine)

    @policies.on(DayHasPassed)
    def close(tick, db):
        write(db, "line")
        event.listen(db, "before_commit", lambda _: db.execute(text("SELECT * FROM missing")))

    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    [run] = await running.runs()
    assert (books(), run["status"]) == ([], "failed")
    assert "missing" in run["error"]


async def test_what_a_frozen_replica_has_locked_is_freed(subscriber_on, replica, postgresql_url):
    frozen, thaw, days = threading.Event(), threading.Event(), []

    def make(wait):
        policies = subscriber_on(postgresql_url)
        policies.on(DayHasPassed, name="close")(lambda tick, db: days.append(wait()))
        return replica(policies)

    old = await make(lambda: frozen.set() or thaw.wait(60))
    stuck = asyncio.ensure_future(old.hear("2027-03-26T00:00:00Z"))
    await asyncio.to_thread(frozen.wait)
    stuck.cancel()  # a frozen replica makes no rounds either
    new = await make(lambda: "new")
    old.stop_beating()
    await new.outlive()
    await new.wait(0)
    assert days == ["new"]
    thaw.set()
    await until(lambda: not old.worker._slots.attempts)
    await old.wait(600)
    assert days == ["new", True]
