"""One suite for memory, SQLite and PostgreSQL."""

from functools import partial

import pytest

from haspassed.stores import make_store
from haspassed.stores.records import (
    Claim,
    Conflict,
    Entry,
    Failure,
    Position,
    Progress,
    RunRecord,
    Tally,
    Wait,
)
from haspassed.stores.store import blocking

FAILURE = Failure(instant=60, attempts=2, error="Traceback\nboom", wait=Wait.BACKOFF, retry_at=1234.5)


class Verbs:
    """Each verb in a transaction of its own."""

    def __init__(self, store, subscriber):
        self.store = store
        self._work = partial(blocking(store.work), subscriber, 1)

    def __getattr__(self, verb):
        return lambda *args, **kwargs: self._work(lambda tx: getattr(tx, verb)(*args, **kwargs))

    def start(self, keys, entry, name="n", replace=True):
        self.put(name, [(key, entry) for key in keys], replace=replace)

    def waiting(self, name="n", wait=None):
        return [key for _, key in self.line(name, wait, None, 100)]

    def entry(self, key):
        return self.entries([("n", key)]).get(("n", key))


@pytest.fixture
async def store(store_url):
    store = make_store(store_url, "haspassed_")
    yield store
    await store.close()


@pytest.fixture
async def rows(store):
    await store.migrate()
    return Verbs(store, "s")


def entry(due, token=1, **more):
    return Entry(token, started=0, due=due, terms="{}", **more)


async def test_a_new_store_is_empty(store):
    def everything(tx):
        return tx.progress(), tx.positions(), tx.entries([("n", "k")]), tx.runs(), tx.claims()

    assert await store.read("s", everything) == (None, {}, {}, [], [])


def test_the_kind_of_clock_is_kept_and_time_only_rises(rows):
    rows.follow(True)
    rows.follow(False)
    for instant in 5_000_000_000, 7, None:
        rows.reach(instant)
    assert (rows.progress(), rows.take_turn()) == (
        Progress(True, 5_000_000_000),
        (5_000_000_000, False, None),
    )


async def test_only_one_of_two_moves_from_a_position_wins(store, rows):
    old, new = Position(0, 3600), Position(60, 0, FAILURE)
    rows.move("h", None, old)
    rows.move("h", None, Position(9, 9))
    rows.move("h", old, new)
    with pytest.raises(Conflict):
        await store.write(
            "s", lambda tx: (tx.move("h", old, Position(120, 0)), tx.put("n", [("k", entry(5))]))
        )
    assert (rows.positions(), rows.waiting()) == ({"h": new}, [])


def test_keys_come_by_due_instant_and_then_in_byte_order(rows):
    rows.start(["b", "é", "B", "a"], entry(20))
    rows.start(["z"], entry(10, 2))
    assert rows.waiting() == ["z", "B", "a", "b", "é"]
    assert rows.line("n", None, (20, "B"), 2) == [(20, "a"), (20, "b")]


def test_heads_are_the_earliest_of_each_name(rows):
    for name, due in ("a", 30), ("b", 10), ("d", 10), ("b", 5):
        rows.start([str(due)], entry(due), name)
    assert rows.heads(("a", "b", "c", "d"), None, 9) == [(5, 1), (10, 3), (30, 0)]
    assert rows.heads(("a", "b", "c", "d"), None, 1) == [(5, 1)]


def test_starting_a_live_key_replaces_it_unless_told_not_to(rows):
    rows.start("ab", entry(10, payload="1", group="g"))
    rows.start("a", entry(30, 2))
    rows.start("bc", entry(20, 3), replace=False)
    assert [(key, rows.entry(key)) for key in rows.waiting()] == [
        ("b", entry(10, payload="1", group="g")),
        ("c", entry(20, 3)),
        ("a", entry(30, 2)),
    ]


@pytest.mark.parametrize("keys", [["a"], ["a", "b", "c"]])
def test_entries_that_changed_since_they_were_read_cannot_be_taken(rows, keys):
    rows.start([*keys, "later"], entry(10, 2**63 - 1))
    read = [(key, rows.entry(key)) for key in keys]
    rows.start("a", entry(10, 2**63 - 2))
    with pytest.raises(Conflict):
        rows.take("n", read)
    assert rows.waiting() == [*keys, "later"]
    rows.take("n", [(key, rows.entry(key)) for key in keys])
    assert rows.waiting() == ["later"]


def test_cancelling_touches_only_its_own_subscriber_name_and_group(store, rows):
    others = Verbs(store, "other")
    for owner, name in (rows, "n"), (rows, "other"), (others, "n"):
        owner.start("ab", entry(1, group="g"), name)
        owner.start("cd", entry(1), name)
    for which in {"group": "g"}, {"key": "c"}, {"key": "none"}:
        rows.cancel("n", **which)
    assert rows.waiting() == ["d"]
    assert rows.waiting("other") == others.waiting() == ["a", "b", "c", "d"]


def test_failed_keys_leave_the_order_for_a_line_of_their_kind(rows):
    failures = {
        "backs off": FAILURE,
        "climbs": FAILURE._replace(wait=Wait.LADDER, retry_at=70, rung=2, last_expected="Declined:\n[no]"),
        "given up": FAILURE._replace(wait=Wait.GIVEN_UP, retry_at=60, rung=3),
        "died": FAILURE._replace(wait=None, retry_at=0),
    }
    rows.put("n", [(key, entry(10, failure=failure)) for key, failure in failures.items()])
    rows.start("c", Entry(1, 0), "age")
    for key, failure in failures.items():
        assert (rows.waiting(wait=failure.wait), rows.entry(key)) == ([key], entry(10, failure=failure))
    assert rows.heads(("n",), Wait.LADDER, 1) == [(70, 0)]
    assert rows.tally(50) == {"n": Tally(live=4, overdue=2, failing=2, given_up=1), "age": Tally(live=1)}


def test_claims_are_overwritten_and_released_and_their_workers_counted(rows):
    first = Claim("n", "k", 2**63 - 1, 2**62, "ordered", 60, 1, 1800000000.000001, 0)
    tick = first._replace(key="", worker=7)
    rows.claim([first, tick])
    rows.claim([dead := first._replace(worker=None, deaths=1)])
    assert sorted(rows.claims()) == [tick, dead]
    assert [rows.beat(each) or rows.workers() for each in (8, 7, 8)] == [
        {7: 0, 8: 1},
        {7: 1, 8: 1},
        {7: 1, 8: 2},
    ]
    rows.release([("n", "")])
    rows.remove_worker(7)
    assert (rows.claims(), rows.workers()) == ([dead], {8: 2})


def test_the_history_of_each_name_is_numbered_and_bounded(rows):
    def run(name, number):
        return RunRecord(name, number, None, 1, 60, 1, 1.5, "successful", 0.25)

    rows.record("rare", [run("rare", 1)], 100)
    rows.record("busy", [run("busy", number) for number in range(1, 251)], 100)
    rows.record("rare", [run("rare", 1)], 100)
    assert rows.runs() == [
        *(run("busy", n) for n in range(151, 251)),
        run("rare", 1),
        run("rare", 2),
    ]


def test_users_text_stays_text(rows):
    keys = sorted(
        ["'; DROP TABLE haspassed_keys; --", '"\\', "%s :name ?", "007", "null", "日本語 🎉", " a\n"]
    )
    rows.start(keys, entry(1, payload='"%(x)s"', group="g'"))
    assert rows.waiting() == keys
    assert {rows.entry(key) for key in keys} == {entry(1, payload='"%(x)s"', group="g'")}


def test_more_keys_than_fit_one_statement(rows):
    rows.start([f"{number:05}" for number in range(10_001)], entry(1))
    assert rows.tally(1) == {"n": Tally(10_001, 10_001)}


async def test_blocking_calls_work_inside_a_running_loop(store):
    blocking(store.write)("s", lambda tx: tx.put("n", [("a", entry(1))]))
    assert blocking(store.read)("s", lambda tx: tx.entries([("n", "a")])) == {("n", "a"): entry(1)}


def test_a_line_is_counted_in_spans_up_to_a_limit(rows):
    rows.put("n", [(f"k{index}", entry(due)) for index, due in enumerate([9, 10, 10, 19, 20, 20, 20, 20])])
    rows.start(["failed"], entry(10, failure=FAILURE))
    rows.start(["elsewhere"], entry(10), name="another")
    assert rows.count("n", None, [(20, 30), (0, 9), (9, 10), (10, 20), (10, 10)], 3) == [3, 0, 1, 3, 0]
    assert rows.count("n", Wait.BACKOFF, [(0, 1234), (1234, 1235)], 3) == [0, 1]
    assert rows.count("n", Wait.LADDER, [(0, 2000)], 3) == [0]
    assert rows.names() == ["another", "n"]


def test_the_runs_of_a_span_come_latest_first(rows):
    runs = [RunRecord("n", at, None, 1, at * 10, 1, 0.5, "successful") for at in range(1, 6)]
    rows.record("n", runs, 100)
    assert rows.runs_of("n", (20, 50), 9) == [runs[3], runs[2], runs[1]]
    assert rows.runs_of("n", (0, 99), 1) == [runs[4]]
    assert rows.runs_of("another", (0, 99), 9) == []
