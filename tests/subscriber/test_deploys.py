"""Edited schedules, schedules on a calendar, and handlers that are gone."""

from datetime import UTC, date, datetime, timedelta
from random import Random

import pytest
from prometheus_client import CollectorRegistry

from haspassed import DayHasPassed, Recurrence, Subscriber
from haspassed.stores.records import HandlerRow
from haspassed.testing import FakeClock


@pytest.fixture
def runs():
    return []


@pytest.fixture
def deploy(subscriber_on, replica, sqlite_url, host_time, runs):
    """Start a replica, at a time, whose handler `job` has a declaration."""

    async def start(at, declaration, store=sqlite_url, holidays=None, **options):
        host_time.set(at)
        billing = subscriber_on(store, "billing", zone="UTC")
        if holidays is not None:
            options["calendar"] = billing.calendar("office", holidays=holidays)
        billing.schedule(declaration, name="job", **options)(
            lambda tick: runs.append(f"{tick.end:%m-%d %H:%M}")
        )
        return await replica(billing)

    return start


async def test_a_yearly_schedule_made_daily_first_runs_tomorrow(deploy, runs, sql_url, caplog):
    old = await deploy("2026-12-31T12:00Z", "0 0 1 1 *", sql_url)
    await old.hear("2027-10-13T12:00Z")
    await old.stop()
    new = await deploy("2027-10-13T12:01Z", "0 0 * * *", sql_url)
    await new.hear("2027-10-14T12:00Z")
    assert runs == ["01-01 00:00", "10-14 00:00"]
    assert caplog.messages == [
        "handler 'job' was 'CRON_TZ=UTC 0 0 1 1 *', and from 2027-10-13T12:01:00Z is "
        "'CRON_TZ=UTC 0 0 * * *'; the ticks that were due until then still run"
    ]


async def test_a_job_moved_later_does_not_run_again_that_day(deploy, runs):
    old = await deploy("2027-03-01T00:00Z", "30 2 * * *")
    await old.hear("2027-03-01T11:59Z")
    await old.stop()
    await (await deploy("2027-03-01T12:00Z", "0 4 * * *")).hear("2027-03-02T12:00Z")
    assert runs == ["03-01 02:30", "03-02 04:00"]


async def test_the_ticks_of_each_earlier_declaration_still_run(deploy, runs):
    for at, declaration in (
        ("03-01T00:00", "0 2 * * *"),
        ("03-03T12:00", "0 20 * * *"),
        ("03-04T12:00", "never"),
    ):
        await (await deploy(f"2027-{at}Z", declaration)).stop()
    await (await deploy("2027-04-01T12:00Z", "0 9 * * *")).hear("2027-04-02T12:00Z")
    assert runs == ["03-01 02:00", "03-02 02:00", "03-03 02:00", "03-03 20:00", "04-02 09:00"]


async def test_a_change_of_zone_alone_goes_on_from_the_same_reading(deploy, runs):
    old = await deploy("2027-03-01T00:00Z", "0 9 * * *", zone="Europe/Berlin")
    await old.hear("2027-03-01T08:30Z")
    await old.stop()
    await (await deploy("2027-03-01T08:30Z", "0 9 * * *", zone="Europe/London")).hear("2027-03-02T12:00Z")
    assert runs == ["03-01 08:00", "03-02 09:00"]


async def test_a_rolling_deploy_and_its_rollback(deploy, runs, postgresql_url):
    old = await deploy("2027-03-01T00:00Z", "0 2 * * *", postgresql_url)
    await old.hear("2027-03-01T12:00Z")
    new = await deploy("2027-03-01T12:00Z", "0 4 * * *", postgresql_url)
    await old.hear("2027-03-02T12:00Z")  # by the new declaration
    await new.hear("2027-03-03T12:00Z")
    await new.stop()
    await old.wait(1)
    await old.hear("2027-03-04T12:00Z")
    assert runs == ["03-01 02:00", "03-02 04:00", "03-03 04:00", "03-04 02:00"]


async def test_an_old_replica_that_restarts_mid_deploy_rules_only_until_it_is_found_dead(deploy, runs):
    new = await deploy("2027-03-01T12:00Z", "0 4 * * *")
    await deploy("2027-03-01T12:01Z", "0 2 * * *")
    await new.hear("2027-03-02T12:00Z")
    await new.outlive()
    await new.wait(1)
    await new.hear("2027-03-03T12:00Z")
    assert runs == ["03-02 02:00", "03-03 04:00"]


@pytest.mark.parametrize("seed", range(2))
async def test_any_series_of_deploys_runs_each_declaration_in_its_own_time(deploy, runs, seed):
    chance, now, expected = Random(seed), datetime(2027, 3, 1, tzinfo=UTC), []
    for _ in range(14):
        declaration = chance.choice(["0 * * * *", "0 */5 * * *", "30 2 * * *", "never", "0 0 * * mon"])
        running, then = await deploy(now.isoformat(), declaration), now
        now += timedelta(minutes=30 * chance.randrange(1, 30))
        if chance.random() < 0.4:
            await running.hear(now.isoformat())
        await running.stop()
        for instant in Recurrence.parse(declaration).iter_after(then):
            if instant > now:
                break
            expected.append(f"{instant:%m-%d %H:%M}")
    await (await deploy(now.isoformat(), "never")).hear(now.isoformat())
    assert runs == expected


async def test_a_position_with_no_declaration_adopts_the_first_that_it_meets(deploy, runs):
    old = await deploy("2027-03-01T00:00Z", "0 2 * * *")
    await old.stop()
    await old.store.write("billing", lambda tx: tx.put_handler("job", HandlerRow(None, "[]", "[]")))
    await (await deploy("2027-03-03T12:00Z", "0 4 * * *")).wait(0)
    await old.store_time("2027-03-03T12:00Z")
    await (await deploy("2027-03-03T12:00Z", "0 4 * * *")).wait(0)
    assert runs == ["03-01 04:00", "03-02 04:00", "03-03 04:00"]


async def test_under_a_fake_clock_the_deploy_is_at_its_start(sqlite_url):
    dates = []
    for start, n in ("2027-01-01T12:00Z", 200), ("2027-03-01T12:00Z", 2):
        billing = Subscriber("billing", zone="UTC")
        billing.every(n, DayHasPassed, name="job")(lambda tick: dates.append(f"{tick.end:%m-%d}"))
        async with FakeClock(billing, start=start, store=sqlite_url) as clock:
            await clock.advance(days=4)
    assert dates == ["03-03", "03-05"]


@pytest.mark.parametrize(
    ("roll", "expected"),
    [
        ("previous", [("04-30", "04-30"), ("05-31", "05-28"), ("06-30", "06-30"), ("07-31", "07-30")]),
        (" Next", [("04-30", "04-30"), ("05-31", "06-01"), ("06-30", "06-30"), ("07-31", "08-02")]),
        (None, [("04-30", "04-30"), ("06-30", "06-30")]),
    ],
)
async def test_a_rolled_tick_runs_on_a_working_date_and_keeps_its_occurrences_id(roll, expected):
    billing, seen = Subscriber("billing", zone="UTC"), []
    uk = billing.calendar("uk", zone="Europe/London", holidays={date(2027, 5, 31)})

    @billing.schedule("0 17 L * *", calendar=uk, roll=roll)
    async def close(tick):
        seen.append((tick.id, f"{await billing.now(actual=True):%m-%d %H}"))

    async with FakeClock(billing, start="2027-04-01T00:00Z") as clock:
        await clock.advance_to("2027-08-10T00:00Z")
    assert seen == [
        (f"simulated/close/Europe/London/2027-{end}T16:00:00Z", f"{ran} 16") for end, ran in expected
    ]


async def test_a_tick_that_rolled_back_runs_once_through_a_restart_and_an_edit(deploy, runs):
    for at, hour in ("07-01T00:00", 16), ("07-30T17:00", 16), ("07-30T18:00", 17):
        running = await deploy(f"2027-{at}Z", f"0 {hour} L * *", holidays=(), roll="previous")
        await running.hear(f"2027-{max(at, '07-30T16:00')}Z")
        assert (await running.overview())["handlers"][0]["ahead_seconds"] == 0
        await running.stop()
    await (await deploy("2027-08-01T00:00Z", "0 17 L * *", holidays=(), roll="previous")).hear(
        "2027-09-01T00:00Z"
    )
    assert runs == ["07-31 16:00", "08-31 17:00"]


async def test_a_holiday_that_is_added_counts_at_once(deploy, runs):
    running = await deploy("2027-03-01T00:00Z", "0 9 * * *", holidays=(holidays := set()))
    await running.hear("2027-03-01T12:00Z")
    holidays.add(date(2027, 3, 2))
    await running.hear("2027-03-03T12:00Z")
    assert runs == ["03-01 09:00", "03-03 09:00"]


async def test_a_replica_that_lacks_the_calendar_leaves_the_handler_to_one_that_has_it(deploy, runs):
    old = await deploy("2027-03-05T12:00Z", "0 9 * * *")
    new = await deploy("2027-03-05T12:00Z", "0 9 * * *", holidays=())
    await old.hear("2027-03-08T12:00Z")
    assert runs == []
    await new.wait(0)
    assert runs == ["03-08 09:00"]


def test_a_schedules_mistakes_and_doubts_are_named(caplog):
    billing = Subscriber("billing", zone="UTC")
    with pytest.raises(TypeError, match="roll='next' needs calendar="):
        billing.schedule("@daily", roll="next")
    with pytest.raises(ValueError, match="calendar 'uk' is unknown"):
        billing.schedule("@daily", calendar="uk")
    with pytest.raises(ValueError, match="roll='back' must be"):
        billing.schedule("@daily", calendar=billing.calendar("uk"), roll="back")
    with pytest.raises(ValueError, match="only on the weekend of calendar 'uk', so it would never run"):
        billing.schedule("* * * * sat", calendar="uk")(print)
    billing.schedule("0 9 25 12 *", calendar="uk")(print)
    billing.schedule("0 0 9 ? * 2", dialect="quartz")
    assert caplog.messages == []
    billing.schedule("0 0 9 ? * 2")
    assert "quartz" in caplog.text.lower()


async def test_state_whose_handler_is_gone_is_in_a_metric(deploy, subscriber_on, replica, sqlite_url):
    await (await deploy("2027-03-01T00:00Z", "@daily")).stop()
    await subscriber_on(sqlite_url, "billing").countdown("old")(print).start_many(["a", "b"], days=1)
    billing, registry = subscriber_on(sqlite_url, "billing"), CollectorRegistry()
    registry.register(billing.metrics())
    assert (await replica(billing)).undeclared == ["job", "old"]
    labels = [{"subscriber": "billing", "handler": name} for name in ("job", "old")]
    assert [registry.get_sample_value("haspassed_undeclared_state", each) for each in labels] == [1, 2]


async def test_what_was_due_under_a_calendar_that_is_gone_still_runs(deploy, runs):
    await (await deploy("2027-03-01T00:00Z", "0 9 * * *", holidays=())).stop()
    await (await deploy("2027-03-02T12:00Z", "0 10 * * *")).hear("2027-03-03T12:00Z")
    assert runs == ["03-01 09:00", "03-02 09:00", "03-03 10:00"]


async def test_holidays_that_raise_hold_only_their_own_handler(deploy, runs, subscriber_on, replica, caplog):
    class Unknown:
        def __contains__(self, day):
            raise KeyError("no holiday data")

    billing = subscriber_on("memory://")
    billing.schedule("@daily", name="job", calendar=billing.calendar("uk", holidays=Unknown()))(print)
    billing.on(DayHasPassed, name="other")(runs.append)
    running = await replica(billing)
    await running.hear("2027-03-27T00:00Z")
    assert (len(runs), "no holiday data" in caplog.text) == (2, True)
    assert "no holiday data" in (await running.overview())["handlers"][1]["failure"]["error"]


async def test_a_tick_that_waits_for_its_roll_runs_once_through_an_edit(deploy, runs):
    await (await deploy("2027-09-01T00:00Z", "0 9 25 * *", holidays=(), roll="next")).stop()
    await (await deploy("2027-09-26T12:00Z", "0 10 25 * *", holidays=(), roll="next")).hear(
        "2027-10-26T00:00Z"
    )
    assert runs == ["09-25 09:00", "10-25 10:00"]
