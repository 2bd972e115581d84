"""One suite for memory, SQLite and PostgreSQL."""

import pytest

from haspassed.stores import make_store
from haspassed.stores.records import (
    KEPT_RUNS,
    Cancel,
    Conflict,
    Entry,
    Failure,
    Follow,
    Move,
    Position,
    Progress,
    Reach,
    Record,
    Retry,
    RunRecord,
    Start,
    Take,
    Tally,
)
from haspassed.subscriber.blocking import blocking

FAILURE = Failure(instant=60, attempts=2, retry_at=1234.5, error="Traceback\nboom")


@pytest.fixture
async def store(store_url):
    store = make_store(store_url, "haspassed_")
    yield store
    await store.close()


def entry(due, token=1, **more):
    return Entry(token, started=0, due=due, terms="{}", **more)


async def waiting(store, subscriber="s", name="n"):
    return [key for key, _ in await store.read(lambda view: view.earliest(subscriber, name, 100))]


async def test_a_new_store_is_empty(store):
    def everything(view):
        return view.progress("s"), view.positions("s"), view.entry("s", "n", "k"), view.runs("s")

    assert await store.read(everything) == (None, {}, None, [])


async def test_the_kind_of_clock_is_kept_and_time_only_rises(store):
    await store.write([Follow("s", True), Follow("s", False), Reach("s", 5_000_000_000), Reach("s", 7)])
    assert await store.read(lambda view: view.progress("s")) == Progress(True, 5_000_000_000)


async def test_only_one_of_two_moves_from_a_position_wins(store):
    old, new = Position(0, 3600), Position(60, 0)
    await store.write([Move("s", "h", None, old), Move("s", "h", None, Position(9, 9))])
    await store.write([Move("s", "h", old, new)])
    with pytest.raises(Conflict):
        await store.write([Move("s", "h", old, Position(120, 0)), Start("s", "n", ["k"], entry(5))])
    assert await store.read(lambda view: view.positions("s")) == {"h": new}
    assert await waiting(store) == []


async def test_keys_come_by_due_instant_and_then_in_byte_order(store):
    await store.write(
        [Start("s", "n", ["b", "é", "B", "a"], entry(20)), Start("s", "n", ["z"], entry(10, 2))]
    )
    assert await waiting(store) == ["z", "B", "a", "b", "é"]


async def test_starting_a_live_key_replaces_it_unless_told_not_to(store):
    await store.write([Start("s", "n", ["a", "b"], entry(10, payload="1", group="g"))])
    await store.write(
        [Start("s", "n", ["a"], entry(30, 2)), Start("s", "n", ["b", "c"], entry(20, 3), False)]
    )
    assert await store.read(lambda view: view.earliest("s", "n", 9)) == [
        ("b", entry(10, payload="1", group="g")),
        ("c", entry(20, 3)),
        ("a", entry(30, 2)),
    ]


@pytest.mark.parametrize("keys", [["a"], ["a", "b", "c"]])
async def test_entries_that_changed_since_they_were_read_cannot_be_taken(store, keys):
    await store.write([Start("s", "n", [*keys, "later"], entry(10))])
    read = await store.read(lambda view: view.earliest("s", "n", len(keys)))
    await store.write([Start("s", "n", ["a"], entry(10, 2))])
    with pytest.raises(Conflict):
        await store.write([Take("s", "n", read)])
    assert await waiting(store) == [*keys, "later"]
    await store.write([Take("s", "n", await store.read(lambda view: view.earliest("s", "n", len(keys))))])
    assert await waiting(store) == ["later"]


async def test_cancelling_touches_only_its_own_subscriber_name_and_group(store):
    for owner in ("s", "n"), ("s", "other"), ("other", "n"):
        await store.write(
            [Start(*owner, ["a", "b"], entry(1, group="g")), Start(*owner, ["c", "d"], entry(1))]
        )
    await store.write([Cancel("s", "n", group="g"), Cancel("s", "n", key="c"), Cancel("s", "n", key="none")])
    assert await waiting(store) == ["d"]
    assert await waiting(store, name="other") == await waiting(store, "other") == ["a", "b", "c", "d"]


async def test_failed_work_leaves_the_order_and_can_be_hurried(store):
    await store.write(
        [
            Start("s", "n", ["a", "b"], entry(10, failure=FAILURE)),
            Start("s", "n", ["c"], entry(99)),
            Start("s", "age", ["c"], Entry(1, 0)),
            Move("s", "h", None, Position(0, 0, FAILURE)),
            Retry("s", "n", "b"),
            Retry("s", "h"),
        ]
    )
    hurried = FAILURE._replace(retry_at=0)
    assert await waiting(store) == ["c"]
    assert await store.read(lambda view: view.failing("s", "n", 9)) == [
        ("b", entry(10, failure=hurried)),
        ("a", entry(10, failure=FAILURE)),
    ]
    assert await store.read(lambda view: view.positions("s")) == {"h": Position(0, 0, hurried)}
    assert await store.read(lambda view: view.tally("s", 50)) == {"n": Tally(3, 2, 2), "age": Tally(1, 0, 0)}


async def test_the_history_of_each_name_is_bounded(store):
    def run(name, number, status):
        return RunRecord(name, number, None, 1, 60, 1, 1.5, status)

    await store.write([Record("s", [run("rare", 1, "pending")])])
    await store.write([Record("s", [run("busy", number, "successful") for number in range(1, 251)])])
    await store.write([Record("s", [run("rare", 1, "failed")])])
    runs = await store.read(lambda view: view.runs("s"))
    assert runs == [
        *(run("busy", n, "successful") for n in range(251 - KEPT_RUNS, 251)),
        run("rare", 1, "failed"),
    ]


async def test_users_text_stays_text(store):
    keys = sorted(
        ["'; DROP TABLE haspassed_keys; --", '"\\', "%s :name ?", "007", "null", "日本語 🎉", " a\n"]
    )
    await store.write([Start("s", "n", keys, entry(1, payload='"%(x)s"', group="g'"))])
    assert await waiting(store) == keys
    assert await store.read(lambda view: view.entry("s", "n", "007")) == entry(
        1, payload='"%(x)s"', group="g'"
    )


async def test_more_keys_than_fit_one_statement(store):
    await store.write([Start("s", "n", [f"{number:05}" for number in range(10_001)], entry(1))])
    assert await store.read(lambda view: view.tally("s", 1)) == {"n": Tally(10_001, 10_001, 0)}


async def test_blocking_calls_work_inside_a_running_loop(store):
    blocking(store.write)([Start("s", "n", ["a"], entry(1))])
    assert blocking(store.read)(lambda view: view.entry("s", "n", "a")) == entry(1)
