import asyncio
import functools
import sys
from datetime import timedelta
from operator import methodcaller

import pytest

from haspassed import DayHasPassed, MinuteHasPassed
from tests.subscriber.rig import rewriting
from tests.support.processes import until


async def test_a_failing_handler_holds_back_only_itself_and_then_catches_up(
    subscriber_on, replica, store_url
):
    policies, broken, closed, others = subscriber_on(store_url), [True], [], []

    @policies.on(DayHasPassed)
    async def close(tick):
        if broken:
            raise KeyError("no\0ledger \udc80")
        closed.append(tick.date.day)

    policies.on(DayHasPassed, name="other")(lambda tick: others.append(tick.date.day))
    running = await replica(policies)
    await running.hear("2027-03-28T00:00:00Z")
    assert (closed, others) == ([], [25, 26, 27])
    broken.clear()
    await (await replica(policies)).wait(1)
    assert closed == [25, 26, 27]
    first = next(run for run in await running.runs() if run["name"] == "close")
    assert (first["status"], first["attempt"], first["instant"]) == ("failed", 1, "2027-03-26T00:00:00Z")
    assert "raise KeyError" in first["error"]


async def test_backoff_doubles_to_five_minutes_and_the_id_is_stable(subscriber_on, replica, host_time):
    policies, tries = subscriber_on("memory://"), []

    @policies.countdown("expiry")
    async def expire(due):
        tries.append((host_time(), due.attempt, due.id))
        raise RuntimeError

    await expire.start("k", days=1)
    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    while len(tries) < 12:
        await running.wait(1)
    times, attempts, ids = zip(*tries, strict=True)
    assert [times[n + 1] - times[n] for n in range(11)] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert (attempts, len(set(ids))) == (tuple(range(1, 13)), 1)


@pytest.mark.parametrize("batch", [None, 16])
async def test_a_bad_key_does_not_hold_back_the_rest(subscriber_on, replica, store_url, batch):
    policies, bad, done = subscriber_on(store_url), {"07", "31"}, []

    @policies.countdown("expiry", batch=batch)
    async def expire(dues):
        keys = [due.key for due in (dues if batch else [dues])]
        if bad.intersection(keys):
            raise ValueError
        done.extend(keys)

    keys = [f"{number:02}" for number in range(40)]
    await expire.start_many(keys, days=1)
    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    assert done == [key for key in keys if key not in bad]
    bad.clear()
    await running.wait(1)
    assert done[38:] == ["07", "31"]


async def hangs(tick):
    await asyncio.Event().wait()


async def swallows_its_cancellation(tick):
    try:
        await hangs(tick)
    except asyncio.CancelledError:
        return


async def raises_a_timeout_of_its_own(tick):
    raise TimeoutError


async def is_cancelled_by_a_library(tick):
    raise asyncio.CancelledError


class NoErrors(Exception):
    def __len__(self):
        return 0


def raises_something_false(tick):
    raise NoErrors


def exits(tick):
    sys.exit(3)


def raises_stop_iteration(tick):
    next(iter(()))


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        (hangs, "terminated"),
        (swallows_its_cancellation, "terminated"),
        (raises_a_timeout_of_its_own, "failed"),
        (is_cancelled_by_a_library, "failed"),
        (raises_something_false, "failed"),
        (exits, "failed"),
        (raises_stop_iteration, "failed"),
    ],
)
async def test_no_way_of_going_wrong_counts_as_done_or_stops_the_subscriber(
    subscriber_on, replica, handler, status
):
    policies = subscriber_on("memory://")
    policies.on(DayHasPassed, timeout=timedelta(seconds=0.01 if status == "terminated" else 60))(handler)
    running = await replica(policies)
    await running.hear("2027-03-27T00:00:00Z")
    assert [(run["status"], run["instant"]) for run in await running.runs()] == [
        (status, "2027-03-26T00:00:00Z")
    ]


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Later:
    def __init__(self, coroutine):
        self.coroutine = coroutine

    def __await__(self):
        return self.coroutine.__await__()


@pytest.mark.parametrize("kind", ["wraps", "wraps with db", "lambda", "awaitable"])
async def test_whatever_returns_an_awaitable_runs(subscriber_on, replica, sqlite_url, kind):
    policies, attempts = subscriber_on(sqlite_url), []

    async def handle(due):
        await asyncio.sleep(0)
        attempts.append(due.attempt)
        await expire.start(f"from attempt {due.attempt}", days=3)
        assert due.attempt == 2

    async def with_db(due, db):
        await db.commit()
        await handle(due)

    handler = {
        "wraps": wrapped(handle),
        "wraps with db": wrapped(with_db),
        "lambda": lambda due: handle(due),
        "awaitable": lambda due: Later(handle(due)),
    }[kind]
    expire = policies.countdown("expiry")(handler)
    await expire.start("k", days=1)
    await (running := await replica(policies)).hear("2027-03-26T00:00:00Z")
    await running.wait(1)
    assert attempts == [1, 2]
    assert [await expire.remaining(key) for key in ("k", "from attempt 1", "from attempt 2")] == [
        None,
        None,
        3,
    ]


async def test_an_awaitable_that_a_plain_handler_returned_is_cancelled_at_its_timeout(subscriber_on, replica):
    policies, ended = subscriber_on("memory://"), []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    policies.on(DayHasPassed, name="close", timeout=0.1)(lambda tick: hang())
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    await until(lambda: ended)


async def test_a_batch_backs_off_in_an_outage_and_recovers_in_batches(subscriber_on, replica, store_url):
    policies, sizes, down = subscriber_on(store_url), [], [True]

    @policies.countdown("lapse", batch=500)
    async def lapse(dues):
        sizes.append(len(dues))
        if down:
            raise ConnectionError

    await lapse.start_many(map(str, range(2000)), days=1)
    await (running := await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert len(sizes) < 30
    down.clear()
    sizes.clear()
    await running.wait(1)
    assert (sum(sizes), len(sizes) < 15) == (2000, True), sizes


@pytest.mark.parametrize(("concurrency", "expected"), [(None, [1] * 100), (1, [100])])
async def test_only_concurrent_batches_span_instants(subscriber_on, replica, concurrency, expected):
    policies, sizes = subscriber_on("memory://"), []
    lapse = policies.countdown("lapse", batch=100, concurrency=concurrency)(
        lambda dues: sizes.append(len(dues))
    )
    for number in range(100):
        await lapse.start(str(number), at=await policies.now() + timedelta(seconds=number))
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert sizes == expected


async def test_a_deep_payload_is_refused_and_a_bad_row_fails_alone(subscriber_on, replica, store_url):
    policies, done, deep = subscriber_on(store_url), [], []
    expire = policies.countdown("expiry", batch=4)(lambda dues: done.extend(due.key for due in dues))
    for _ in range(989):
        deep = [deep]
    with pytest.raises(ValueError, match="nested 200 deep at most"):
        await expire.start("deep", days=1, payload=deep)
    await expire.start_many([*"abcde"], days=1)
    running = await replica(policies)
    for key, damage in ("a", {"payload": "[" * 30_000}), ("c", {"terms": "?"}):
        await running.store.write("policies", rewriting(key, methodcaller("_replace", **damage)))
    await running.hear("2027-03-26T00:00:00Z")
    assert done == ["b", "d", "e"]
    assert [each["key"] for each in (await running.overview())["failed_keys"]] == ["a", "c"]


async def test_a_failure_that_the_outgoing_replica_stored_is_retried(subscriber_on, replica, sql_url):
    outgoing, incoming, go, attempts = subscriber_on(sql_url), subscriber_on(sql_url), asyncio.Event(), []

    @outgoing.countdown("expiry")
    async def expire(due):
        attempts.append(due.attempt)
        await go.wait()
        raise ConnectionError

    incoming.countdown("expiry")(lambda due: attempts.append(due.attempt))
    await expire.start("k", days=1)
    failing = asyncio.ensure_future((await replica(outgoing)).hear("2027-03-26T00:00:00Z"))
    await until(lambda: attempts)
    running = await replica(incoming)
    watching = asyncio.ensure_future(running.wait(0))
    await until(lambda: running.worker.busy_steps)
    go.set()
    await asyncio.gather(failing, watching)
    await running.wait(1)
    assert attempts == [1, 2]


async def test_a_run_is_pending_while_it_runs_and_failed_if_it_is_cut_short(subscriber_on, replica, sql_url):
    policies, started = subscriber_on(sql_url), asyncio.Event()

    @policies.on(DayHasPassed)
    async def close(tick):
        started.set()
        await hangs(tick)

    running = await replica(policies)
    working = asyncio.ensure_future(running.hear("2027-03-26T00:00:00Z"))
    await started.wait()
    assert [run["status"] for run in await running.runs()] == ["pending"]
    working.cancel()
    await asyncio.wait([working])
    await running.stop()
    assert [run["status"] for run in await (await replica(policies)).runs()] == ["failed"]


async def test_the_history_is_bounded(subscriber_on, replica, store_url):
    policies = subscriber_on(store_url)
    policies.on(MinuteHasPassed, name="m")(repr)
    running = await replica(policies)
    await running.hear("2027-03-25T17:30:00Z")
    runs = await running.runs()
    assert (len(runs), runs[-1]["number"], runs[-1]["instant"]) == (100, 150, "2027-03-25T17:30:00Z")


async def test_an_operator_can_retry_and_skip(subscriber_on, replica, store_url):
    policies, calls = subscriber_on(store_url), []

    def call(label):
        calls.append(label)
        if label in (25, "a26", "b26"):
            raise ValueError

    policies.on(DayHasPassed, name="close")(lambda tick: call(tick.date.day))
    expire = policies.countdown("expiry")(lambda due: call(f"{due.key}{due.at.day}"))
    await expire.start_many(["a", "b"], days=1, repeat=1)
    running = await replica(policies)
    await running.hear("2027-03-27T00:00:00Z")
    assert calls == [25, "a26", "b26"]
    await running.operate("retry", "expiry", "b")
    assert await running.operate("skip", "expiry", "a") == 1
    assert await running.operate("skip", "close", None) == 1
    await running.wait(0)
    assert calls[3:] == ["b26", 26, "a27"]
    with pytest.raises(ValueError, match="has no failed work"):
        await running.operate("skip", "close", None)


async def test_slow_failures_cannot_starve_other_work(subscriber_on, replica, host_time):
    policies, calls = subscriber_on("memory://"), []

    @policies.countdown("expiry")
    async def expire(due):
        calls.append(due.key)
        if due.key != "good":
            host_time.seconds += 400  # longer than any backoff
            raise TimeoutError

    await expire.start_many(["bad 1", "bad 2", "good"], days=1)
    running = await replica(policies)
    await running.hear("2027-03-26T00:00:00Z")
    await expire.start("good", days=1)
    await running.hear("2027-03-27T00:00:00Z")
    assert calls == ["bad 1", "bad 2", "good", "bad 1", "good", "bad 2"]


async def test_only_a_stop_interrupts_a_handler(subscriber_on, replica):
    policies, calls = subscriber_on("memory://"), []

    async def fail():
        raise ConnectionError

    @policies.countdown("expiry")
    async def expire(due):
        calls.append(due.key)
        if due.key == "base":
            raise BaseException("no Exception")
        if due.key == "cancels itself":
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        except* ConnectionError:
            pass

    await expire.start_many(keys := ["base", "cancels itself", "task group"], days=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert calls == keys
    assert [(each.key, each.attempts) for each in await policies.pending()] == [(key, 1) for key in keys[:2]]
