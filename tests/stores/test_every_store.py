"""One suite for memory, SQLite and PostgreSQL."""

from functools import partial

import pytest

from haspassed.stores import make_store
from haspassed.stores.records import (
    NEVER,
    Claim,
    HistoryQuery,
    HistoryRow,
    OutboxRow,
    Progress,
    Range,
    Want,
    WorkRow,
)
from haspassed.stores.store import blocking

RANKS = {"key n": 0, "key m": 1, "event e": 2}


class Verbs:
    """Each verb in a transaction of its own."""

    def __init__(self, store, subscriber):
        self.store = store
        self._work = partial(blocking(store.work), subscriber, 1)

    def __getattr__(self, verb):
        return lambda *args, **kwargs: self._work(lambda tx: getattr(tx, verb)(*args, **kwargs), "together")

    def start(self, keys, at, name="n", replace=True, **more):
        self.put([row(key, at, name, **more) for key in keys], replace=replace)

    def waiting(self, name="n", state="waiting"):
        return [each.key for each in self.scan([Range(name, state)], "due", 100)[0]]

    def row(self, key, name="n"):
        return self.find([(name, key)]).get((name, key))

    def seen(self, *, ordered=False, wanted=9, most=99):
        """What a worker sees. A row that is behind earlier work of its subject has a star."""
        look = self.look([want(name, wanted, ordered) for name in "nme"], RANKS, most)
        return [f"{each.name}/{each.key}{'*' * is_behind}" for each, is_behind in look.rows]


@pytest.fixture
async def store(store_url):
    store = make_store(store_url, "haspassed_")
    yield store
    await store.close()


@pytest.fixture
async def rows(store):
    await store.migrate()
    return Verbs(store, "s")


def row(key, at, name="n", **more):
    kind = "event" if name == "e" else "key"
    return WorkRow(name, key, kind, f"key:{key}", 2**63 - 1, 1, 0, at, at, "waiting", "{}")._replace(**more)


def want(name, wanted=9, ordered=False):
    return Want(name, "event" if name == "e" else "key", "nme".index(name), wanted, ordered)


def claim(key, name="n", *, worker=1, ordered=False):
    return Claim(f"key:{key}", name, key, 1, worker, worker, ordered, False, 10, 1, 0)


def run(name, due, key=None, status="successful"):
    return HistoryRow(name, key, key and f"key:{key}", None, due, 1, 1, status, 5, due, 250)


@pytest.fixture
def at_100(rows):
    rows.follow(False)
    rows.reach(100)
    return rows


async def test_a_new_store_is_empty(store):
    def everything(tx):
        return tx.progress(), tx.ticks(), tx.find([("n", "k")]), tx.history_names(), tx.claims()

    assert await store.read("s", everything) == (None, [], {}, [], [])


def test_the_kind_of_clock_is_kept_and_time_only_rises(rows):
    rows.follow(True)
    rows.follow(False)
    for instant in 5_000_000_000, 7:
        rows.reach(instant)
    assert rows.progress() == Progress(True, 5_000_000_000)


def test_keys_come_by_due_instant_and_then_in_byte_order(rows):
    rows.start(["b", "é", "B", "a"], 20)
    rows.start(["z"], 10)
    assert rows.waiting() == ["z", "B", "a", "b", "é"]
    assert [each.key for each in rows.scan([Range("n", "waiting", 20, "B")], "due", 2)[0]] == ["a", "b"]


def test_starting_a_live_key_replaces_it_unless_told_not_to(rows):
    rows.start("ab", 10, payload="1", group_name="g")
    rows.start("a", 30)
    rows.start("bc", 20, replace=False)
    assert [rows.row(key) for key in rows.waiting()] == [
        row("b", 10, payload="1", group_name="g"),
        row("c", 20),
        row("a", 30),
    ]


def test_a_row_that_changed_since_it_was_read_is_left_alone(rows):
    rows.start("abcd", 10)
    changes = [
        (row("a", 10), None),
        (row("b", 10), row("b", 20)),
        (row("c", 10), None),
        (row("d", 10), row("d", 20)),
    ]
    rows.start("cd", 10, token=5)
    assert rows.replace(changes) == {("n", "a"), ("n", "b")}
    assert rows.waiting() == ["c", "d", "b"]


def test_cancelling_touches_only_its_own_subscriber_name_and_group(store, rows):
    others = Verbs(store, "other")
    for owner, name in (rows, "n"), (rows, "m"), (others, "n"):
        owner.start("ab", 1, name, group_name="g")
        owner.start("cd", 1, name)
    assert [rows.cancel("n", **which) for which in ({"group": "g"}, {"key": "c"}, {"key": "none"})] == [
        2,
        1,
        0,
    ]
    assert rows.waiting() == ["d"]
    assert rows.waiting("m") == others.waiting() == ["a", "b", "c", "d"]


def test_a_look_merges_by_instant_then_by_rank_and_key_and_then_by_arrival(at_100):
    at_100.start("ba", 20, "m")
    at_100.start("dc", 20)
    at_100.start("z", 20, "e", arrival=1)
    at_100.start("y", 20, "e", arrival=2)
    at_100.start("x", 10, "e", arrival=3)
    at_100.start(["not due"], 101)
    at_100.start(["paused"], 5, state="paused")
    assert at_100.seen() == ["e/x", "n/c", "n/d", "m/a", "m/b", "e/z", "e/y"]
    assert at_100.seen(wanted=1) == ["e/x", "n/c", "m/a"]
    assert at_100.seen(most=2) == ["e/x", "n/c"]
    assert at_100.seen(ordered=True)[-1] == "n/not due"


def test_a_row_behind_its_subject_is_parked_until_that_has_finished(at_100):
    at_100.start("a", 10, state="deferred", retry_at_ms=7000)
    at_100.start("b", NEVER, state="given_up")
    at_100.start("c", 10, "undeclared")
    at_100.start("abc", 20, "m")
    assert at_100.seen() == ["m/a*", "m/b", "m/c"]
    at_100.park(want("m"), RANKS)
    assert at_100.seen() == ["m/b", "m/c"]
    assert at_100.blocked(RANKS, "", 9) == [("m", "a", "key", "key:a", "n", "a")]
    assert [len(at_100.look([want("n")], RANKS, 9, by).rows) for by in (6999, 7000)] == [0, 1]
    first = at_100.row("a")
    assert at_100.claim([(claim("a"), first.token)], 1, 0) == {"key:a": 0}
    assert at_100.finish([(first, None)], [run("n", 10, "a")], 1) == {("n", "a")}
    assert (at_100.seen(), at_100.claims()) == (["m/a", "m/b", "m/c"], [])
    assert at_100.finish([(first, None)], [run("n", 10, "a")], 1) == set()
    assert len(at_100.history(HistoryQuery(key="a"), 9)) == 1


def test_there_is_one_claim_for_each_subject_and_one_ordered_claim(at_100):
    def won(*claims, most=9, changes=0, token=2**63 - 1):
        return sorted(at_100.claim([(each, token) for each in claims], most, changes))

    at_100.start("abcde", 10)
    at_100.start("a", 10, "m")
    assert won(claim("a"), changes=1) == won(claim("a"), token=5) == []
    assert won(claim("a", ordered=True)) == ["key:a"]
    assert won(claim("a", "m", worker=2)) == won(claim("b", worker=2, ordered=True)) == []
    assert won(*(claim(key, worker=2) for key in "abcd"), most=2) == ["key:b", "key:c"]
    assert at_100.seen() == ["n/d", "n/e"]
    assert [at_100.beat(each) or at_100.workers() for each in (8, 1, 8)] == [
        {1: 0, 2: 0, 8: 1},
        {1: 1, 2: 0, 8: 1},
        {1: 1, 2: 0, 8: 2},
    ]
    assert [at_100.release([claim("a", worker=each)]) for each in (2, 1, 1)] == [{}, {"key:a": 1}, {}]
    assert won(claim("d", worker=2, ordered=True)) == ["key:d"]


def test_the_history_is_capped_and_pruned_but_keeps_what_is_still_asked_for(rows):
    def dues(name):
        return [each.due for each in rows.history(HistoryQuery([name], newest_first=True), 999)]

    rows.record([run("tick", 1), *(run("tick", due, status="failed") for due in range(2, 9))])
    rows.cap("tick", 3)
    assert dues("tick") == [8, 7, 6, 1]
    rows.start(["live"], 500)
    rows.record([run("n", 1, "live"), run("n", 2, "live"), run("n", 3, "gone"), run("n", 60, "new")])
    rows.prune(50, (-1, 0), 99)
    assert (dues("n"), dues("tick"), rows.history_names()) == ([60, 2], [1], ["n", "tick"])
    assert [each._replace(id=0) for each in rows.history(HistoryQuery(["n"], before=(60, 0)), 9)] == [
        run("n", 2, "live")
    ]


def test_the_outbox_keeps_its_order_and_shows_the_first_kept_event_of_each_type(rows):
    def shown(limit=9):
        return "".join(each.event_id for each in rows.outbox(limit))

    for name in "cabdef":
        rows.post(OutboxRow(name, "{}", 5))
    sent, *kept, _ = rows.outbox(9)
    lines = zip(kept, ("sold", "paid", "sold", "sold"), (1, 1, 2, 3), strict=True)
    rows.settle(
        [sent.id], [row._replace(kept_as=each, kept_since=at, error="full") for row, each, at in lines]
    )
    assert (shown(), shown(0), rows.count_outbox("sold", 9), rows.count_outbox("sold", 2)) == (
        "abf",
        "ab",
        3,
        2,
    )
    assert (rows.drop_kept("sold", 2, 9), shown()) == (1, "bdf")
    rows.send_again("sold", 9)
    assert (shown(), shown(1), rows.outbox(9)[1].kept_since) == ("bdef", "bd", 2)
    last = rows.outbox(9)[-1].id
    for _ in range(2):  # as after a lost answer
        rows.settle([last], [])
        rows.post(OutboxRow("z", "{}", 5))
    assert shown() == "bdezz"


def test_received_ids_are_forgotten_by_age(rows):
    rows.remember({"old": None, "again": None}, 10)
    rows.remember({"again": None, "bad": "why"}, 20)
    assert (rows.forget(20, 9), rows.received(["old", "again", "new"])) == (1, {"again"})
    assert rows.count_set_aside(9) == 1


def test_users_text_stays_text(rows):
    keys = sorted(
        ["'; DROP TABLE haspassed_work; --", '"\\', "%s :name ? {work}", "007", "null", "日本語 🎉", " a\n"]
    )
    rows.start(keys, 1, payload='"%(x)s"', group_name="g'")
    assert [rows.row(key) for key in rows.waiting()] == [
        row(key, 1, payload='"%(x)s"', group_name="g'") for key in keys
    ]


async def test_blocking_calls_work_inside_a_running_loop(store):
    blocking(store.write)("s", lambda tx: tx.put([row("a", 1)]))
    assert blocking(store.read)("s", lambda tx: tx.find([("n", "a")])) == {("n", "a"): row("a", 1)}


def test_ranges_are_counted_up_to_a_limit(rows):
    rows.put([row(f"k{index}", due) for index, due in enumerate([9, 10, 10, 19, *[20] * 2001])])
    rows.start(["failed"], 10, state="deferred", retry_at_ms=1234)
    rows.start(["elsewhere"], 10, "m")
    spans = [(20, 30), (0, 9), (9, 10), (10, 20), (10, 10)]
    ranges = [Range("n", "waiting", start, "", end) for start, end in spans]
    assert (rows.count(ranges, "due", 3), rows.count(ranges[:1], "due", 9999)) == ([3, 0, 1, 3, 0], [2001])
    assert rows.count([Range("n", "deferred", before=end) for end in (1234, 1235)], "retry_at_ms", 3) == [
        0,
        1,
    ]
    assert rows.names() == ["m", "n"]
