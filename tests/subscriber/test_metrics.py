import asyncio

from prometheus_client import CollectorRegistry, generate_latest

from haspassed import DayHasPassed
from haspassed.subscriber.worker import slots
from tests.support.processes import until


async def test_lag_overdue_work_failures_and_durations(subscriber_on, replica, store_url, host_time):
    policies, registry, odd = subscriber_on(store_url), CollectorRegistry(), 'ex"piry\n'
    policies.on(DayHasPassed, name="close")(repr)
    expire = policies.countdown(odd)(lambda due: 1 / len(due.key.removeprefix("bad")))
    registry.register(policies.metrics())
    await expire.start_many(["bad", "good"], days=1)
    await expire.start_many(["later"], days=2)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    host_time.set("2027-03-27T00:01:00Z")

    def value(name, **labels):
        return registry.get_sample_value(f"haspassed_{name}", {"subscriber": "policies", **labels})

    assert (value("heard_lag_seconds"), value("store_up")) == (86460, 1)
    assert (value("lag_seconds", handler="close"), value("lag_seconds", handler=odd)) == (60, 86460)
    assert (value("overdue_countdowns", handler=odd), value("failing_work", handler=odd)) == (2, 1)
    assert value("failures_total", handler=odd, status="failed") == 1
    assert value("run_duration_seconds_count", handler=odd) == 2
    assert rb'handler="ex\"piry\n"' in generate_latest(registry)


async def test_a_scrape_survives_the_loss_of_the_store(subscriber_on, tmp_path):
    registry = CollectorRegistry()
    registry.register(subscriber_on(f"sqlite:///{tmp_path}/missing/store.db").metrics())
    assert registry.get_sample_value("haspassed_store_up", {"subscriber": "policies"}) == 0


async def test_two_subscribers_share_a_registry(subscriber_on):
    registry = CollectorRegistry()
    for name in "policies", "billing":
        subscriber = subscriber_on("memory://", name)
        subscriber.countdown("expiry")(print)
        registry.register(subscriber.metrics())
    lines = generate_latest(registry).decode().splitlines()
    assert len(lines) == len(set(lines))
    assert {f'haspassed_store_up{{subscriber="{name}"}} 1.0' for name in ("policies", "billing")} < {*lines}


async def test_a_long_run_is_logged_and_measured(subscriber_on, replica, monkeypatch, caplog):
    monkeypatch.setattr(slots, "LONG_RUN", 0.1)
    policies, registry, go = subscriber_on("memory://"), CollectorRegistry(), asyncio.Event()
    policies.on(DayHasPassed, name="close")(lambda tick: go.wait())
    registry.register(policies.metrics())
    labels = {"subscriber": "policies", "handler": "close"}
    working = asyncio.ensure_future((await replica(policies)).hear("2027-03-26T00:00:00Z"))
    await until(lambda: "policies/close/2027-03-26T00:00:00Z#1 has been running for" in caplog.text)
    assert registry.get_sample_value("haspassed_longest_run_seconds", labels) >= 0.1
    go.set()
    await working
    assert registry.get_sample_value("haspassed_longest_run_seconds", labels) == 0
