"""Which of the store's own transactions a takeover ends, on PostgreSQL."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import make_url

from haspassed.stores import make_store
from haspassed.stores.records import Entry, Move, Position, Record, RunRecord, Start, Take, TakeOver

ENTRY, POSITION = Entry(token=1, started=0, due=60), Position(0, 0)
RUNS = [RunRecord("h", number, None, 1, 60, 1, 60.0, "pending") for number in (1, 2)]


@pytest.fixture
async def store(postgresql_url):
    """It gives up on a lock before the idle timeout can help, which never does in a pipeline."""
    url = make_url(postgresql_url).update_query_dict({"options": "-c lock_timeout=3s"})
    store = make_store(url.render_as_string(hide_password=False), "haspassed_")
    await store.write([Move("s", "h", None, POSITION), Start("s", "n", ["k"], ENTRY)])
    yield store
    await store.close()


@asynccontextmanager
async def frozen_before_commit(store, changes):
    """Gives a list that has an item for each attempt that got that far."""
    frozen, thaw, attempts = threading.Event(), threading.Event(), []

    def freeze(view):
        attempts.append(view)
        frozen.set()
        thaw.wait(60)

    writing = asyncio.ensure_future(store.write(changes, then=freeze))
    try:
        assert await asyncio.to_thread(frozen.wait, 60)
        yield attempts
    finally:
        thaw.set()
        await asyncio.gather(writing, return_exceptions=True)


@pytest.mark.parametrize(
    "changes",
    [
        [Record("s", RUNS)],
        [Move("s", "h", POSITION, Position(60, 0)), Start("s", "n", ["next"], ENTRY)],
        [Take("s", "n", [("k", ENTRY)]), Start("s", "n", ["next"], ENTRY)],
    ],
)
async def test_it_frees_what_a_replica_has_locked_outside_a_handler(store, changes):
    async with frozen_before_commit(store, changes):
        await store.write([TakeOver("s")])
        await store.write(changes)
        assert await store.read(lambda view: view.runs("s") or view.entry("s", "n", "next")) in (RUNS, ENTRY)


@pytest.mark.parametrize(
    "changes", [[Start("s", "n", ["a"], ENTRY), Start("s", "n", ["b"], ENTRY)], [Record("another", RUNS)]]
)
async def test_it_spares_the_application_and_other_subscribers(store, changes):
    async with frozen_before_commit(store, changes) as attempts:
        await store.write([TakeOver("s")])
    assert len(attempts) == 1
