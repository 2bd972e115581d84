from prometheus_client import CollectorRegistry, generate_latest

from haspassed import DayHasPassed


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
