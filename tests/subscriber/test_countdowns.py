import json
from datetime import UTC, datetime, timedelta

import pytest

from haspassed import DayHasPassed, Due, HourHasPassed
from haspassed.recurrence import format_instant
from tests.subscriber.rig import rewriting
from tests.support.stores import while_a_key_is_unlocked


@pytest.fixture
def fired():
    return []


@pytest.fixture
def policies(subscriber_on, store_url):
    return subscriber_on(store_url)


@pytest.fixture
def expire(policies, fired):
    @policies.countdown("expiry")
    async def expire(due):
        fired.append(due)

    return expire


in_memory = pytest.mark.parametrize("store_url", ["memory"], indirect=True)


def instants(dues):
    return [format_instant(int(due.at.timestamp())) for due in dues]


async def test_a_countdown_counts_down_and_fires_once(policies, expire, fired, replica):
    running = await replica(policies)
    await expire.start("policy-1", days=3, payload={"holder": "Zoë", "sum": [1, 2.5]})
    left = [await expire.remaining("policy-1")]
    for day in 26, 27, 28, 29:
        await running.hear(f"2027-03-{day}T00:00:00Z")
        left.append(expire.remaining_sync("policy-1"))
    assert left == [3, 2, 1, None, None]
    at, payload = datetime(2027, 3, 28, tzinfo=UTC), {"holder": "Zoë", "sum": [1, 2.5]}
    assert fired == [Due("policies/expiry/policy-1/2027-03-28T00:00:00Z", "policy-1", at, payload, 1)]


@in_memory
@pytest.mark.parametrize(
    ("started", "terms", "expected"),
    [
        ("2027-03-25T15:00:00Z", {"days": 5}, "2027-03-29T23:00:00Z"),
        ("2027-03-25T15:00:00Z", {"days": 5, "whole": True}, "2027-03-30T23:00:00Z"),
        ("2027-03-25T00:00:00Z", {"days": 5, "whole": True}, "2027-03-29T23:00:00Z"),
        ("2027-03-25T00:00:00.4Z", {"days": 5, "whole": True}, "2027-03-30T23:00:00Z"),
        ("2027-03-25T15:20:00Z", {"hours": 120}, "2027-03-30T15:00:00Z"),
        ("2027-03-25T15:20:30Z", {"minutes": 15}, "2027-03-25T15:35:00Z"),
        ("2027-03-25T15:20:30Z", {"minutes": 525_600}, "2028-03-24T15:20:00Z"),
        ("2027-03-25T15:00:00Z", {"days": 1, "zone": "america/new_york"}, "2027-03-26T04:00:00Z"),
        ("2027-03-25T15:00:00Z", {"at": "2027-04-25 16:00:00.1+01:00"}, "2027-04-25T15:00:01Z"),
        ("2027-03-25T15:00:00Z", {"at": datetime(2020, 1, 1, tzinfo=UTC)}, "2020-01-01T00:00:00Z"),
    ],
)
async def test_when_it_is_due(policies, expire, fired, replica, host_time, started, terms, expected):
    host_time.set(started)
    await expire.start("k", **terms)
    await (await replica(policies)).hear("2030-01-01T00:00:00Z")
    assert instants(fired) == [expected]


async def test_a_countdown_started_three_days_behind_does_not_lose_them(
    policies, expire, fired, replica, host_time
):
    running = await replica(policies)
    await running.hear("2027-03-25T15:01:00Z")
    host_time.set("2027-03-28T15:00:00Z")
    await expire.start("k", days=2)
    await running.hear("2027-03-28T15:00:00Z")
    assert (fired, await expire.remaining("k")) == ([], 2)
    await running.hear("2027-04-30T00:00:00Z")
    assert instants(fired) == ["2027-03-29T23:00:00Z"]


async def test_replacing_keeping_and_cancelling(policies, expire, fired, replica):
    await expire.start_many(["replaced", "kept", "cancelled", "kept"], days=1)
    expire.start_many_sync((f"grouped {n}" for n in range(3)), days=1, group="customer-7")
    await expire.start("replaced", days=2)
    await expire.start("kept", days=2, replace=False)
    await expire.start_many([], days=1)
    await expire.cancel("cancelled")
    expire.cancel_sync(group="customer-7")
    await (await replica(policies)).hear("2027-04-01T00:00:00Z")
    assert [(due.key, due.at.day) for due in fired] == [("kept", 26), ("replaced", 27)]


@in_memory
@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"days": 2, "repeat": 1}, ["27T00", "28T00", "28T23"]),
        ({"days": 1, "repeat": timedelta(days=3)}, ["26T00", "28T23"]),
        ({"days": 3, "repeat": timedelta(hours=12)}, ["28T00", "28T12", "29T00"]),
        ({"at": "2027-03-27T01:00Z", "repeat": timedelta(days=1)}, ["27T01", "28T01"]),
    ],
)
async def test_repeating_in_days_stays_on_midnight(policies, expire, fired, replica, terms, expected):
    await expire.start("k", **terms)
    await (await replica(policies)).hear("2027-03-29T00:00:00Z")
    assert [instant[8:13] for instant in instants(fired)] == expected


async def test_a_handler_can_restart_or_cancel_its_own_key(policies, replica):
    seen = []

    @policies.countdown("nag")
    def nag(due):
        seen.append((due.key, due.at.day, nag.remaining_sync(due.key)))
        if due.at.day == 26 and due.key == "once":
            nag.start_sync("once", days=2)
            assert nag.remaining_sync("once") == 2
        elif due.at.day == 27:
            nag.cancel_sync(due.key)
            assert nag.remaining_sync(due.key) is None

    await nag.start("once", days=1)
    await nag.start("repeats", days=1, repeat=1)
    await (await replica(policies)).hear("2027-05-01T00:00:00Z")
    assert seen == [("once", 26, None), ("repeats", 26, 1), ("repeats", 27, 1), ("once", 28, None)]


async def test_a_key_that_an_earlier_handler_cancels_does_not_fire(policies, expire, fired, replica):
    policies.on(DayHasPassed, name="pay")(lambda tick: expire.cancel_sync("paid"))
    await expire.start_many(["paid", "unpaid"], days=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert [due.key for due in fired] == ["unpaid"]


async def test_a_batch_is_keys_of_one_instant(policies, replica):
    batches = []
    expire = policies.countdown("expiry", batch=4)(
        lambda dues: batches.append("".join(due.key for due in dues))
    )
    await expire.start_many(list("abcdef"), days=1, repeat=2)
    await expire.start("g", days=1)
    await expire.start("h", days=2)
    await (await replica(policies)).hear("2027-03-28T00:00:00Z")
    assert batches == ["abcd", "efg", "h", "abcd", "ef"]


@while_a_key_is_unlocked
async def test_a_key_cancelled_while_its_batch_runs_does_not_repeat_the_rest(policies, replica):
    batches, store = [], policies._access.store

    @policies.countdown("expiry", batch=10)
    async def expire(dues):
        batches.append([due.key for due in dues])
        await store.write(
            "policies", rewriting("b", lambda entry: entry.changed(firing=1, due=2**32, at=2**32))
        )

    await expire.start_many(["a", "b", "c"], days=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert batches == [["a", "b", "c"]]
    assert await expire.remaining("b") > 10_000


@in_memory
@pytest.mark.parametrize("old_offset", [3600, -3600])
async def test_a_midnight_that_tzdata_moved_is_not_early_or_doubled(
    policies, expire, fired, replica, old_offset
):
    await expire.start("k", days=1, repeat=1)

    def by_old_rules(entry):
        terms = json.dumps(json.loads(entry.terms) | {"offset": old_offset})
        return entry._replace(token=1, due=entry.due - old_offset, terms=terms)

    await policies._access.store.write("policies", rewriting("k", by_old_rules))
    await (await replica(policies)).hear("2027-03-27T12:00:00Z")
    assert instants(fired) == ["2027-03-26T00:00:00Z", "2027-03-27T00:00:00Z"]


async def test_a_counter_counts_up_in_any_unit(policies, host_time):
    age = policies.counter("age")
    await age.start("policy-1")
    assert await age.count("policy-1", DayHasPassed) == 0
    host_time.set("2027-03-28T23:00:00Z")
    age.start_sync("policy-1", replace=False)
    assert (await age.count("policy-1", DayHasPassed), age.count_sync("policy-1", HourHasPassed)) == (4, 80)
    await age.cancel("policy-1")
    assert await age.count("policy-1", DayHasPassed) is None


@in_memory
async def test_remaining_counts_another_unit_when_asked(expire, host_time):
    await expire.start("k", at="2027-03-27T18:30:00Z")
    assert (await expire.remaining("k"), await expire.remaining("k", HourHasPassed)) == (2, 51)
    host_time.set("2028-01-01T00:00:00Z")
    assert await expire.remaining("k") == 0


@in_memory
@pytest.mark.parametrize(
    ("key", "terms", "message"),
    [
        ("k", {}, "exactly one of"),
        ("k", {"days": 1, "hours": 2}, "exactly one of"),
        ("k", {"days": 0}, "days is 0"),
        ("k", {"days": 1.5}, "whole number"),
        ("k", {"days": 10**30}, "the limit"),
        ("k", {"at": datetime(2027, 4, 1)}, "no offset"),
        ("k", {"at": "2027-04-01T00:00Z", "whole": True}, "does not go with at="),
        ("k", {"at": "2027-04-01T00:00Z", "repeat": 2}, "must be a timedelta"),
        ("k", {"days": 1, "repeat": timedelta(0)}, "1 or more"),
        ("k", {"days": 1, "payload": {1, 2}}, "must be JSON"),
        ("k", {"days": 1, "payload": float("nan")}, "must be JSON"),
        ("k", {"days": 1, "payload": "x" * 70_000}, "the limit is 65536"),
        ("k", {"days": 1, "db": "session"}, "db must be"),
        (7, {"days": 1}, "must be a str"),
        ("", {"days": 1}, "1 to 255"),
        ("k\0", {"days": 1}, "NUL"),
    ],
)
async def test_a_bad_start_is_refused_and_loses_nothing(expire, key, terms, message):
    await expire.start("k", days=9)
    with pytest.raises((ValueError, TypeError), match=message):
        await expire.start_many(["k", key], **terms)
    assert await expire.remaining("k") == 9


async def test_each_key_is_committed_before_the_next_one_runs(policies, replica):
    seen, store = [], policies._access.store

    @policies.countdown("expiry")
    async def expire(due):
        seen.append(due.key)
        if due.key == "020":
            assert await expire.remaining("019") == 9
            await expire.cancel("021")
        elif due.key == "030":
            await store.write("policies", lambda tx: [tx.cancel("expiry", key=key) for key in ("031", "029")])
        elif due.key == "040":
            await store.write("policies", lambda tx: tx.cancel("expiry", key="039"))
            await expire.start("new", days=1)
        elif due.key == "050":
            raise ValueError

    keys = [f"{number:03}" for number in range(60)]
    await expire.start_many(keys, days=1, repeat=9)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert seen == [key for key in keys if key not in ("021", "031")]
    left = {key: await expire.remaining(key) for key in [*keys, "new"]}
    unusual = {"021": None, "029": None, "031": None, "039": None, "050": 0, "new": 1}
    assert left == dict.fromkeys(keys, 9) | unusual
