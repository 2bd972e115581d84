import functools
import logging
import threading
from datetime import UTC, datetime

import pytest

from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Recurrence, Subscriber, Tick
from haspassed.subscriber.ticks.rows import tick_row
from haspassed.subscriber.ticks.schedules import Position
from tests.subscriber.rig import seconds


async def test_a_handler_gets_each_tick_since_it_was_added(subscriber_on, replica, store_url):
    policies, ticks = subscriber_on(store_url), []
    policies.on(DayHasPassed, name="close")(ticks.append)
    await (await replica(policies)).hear("2027-03-28T23:00:00Z")
    assert [str(tick.date) for tick in ticks] == ["2027-03-25", "2027-03-26", "2027-03-27", "2027-03-28"]
    assert ticks[-1] == DayHasPassed(
        zone="Europe/London",
        start="2027-03-28T00:00:00Z",
        end="2027-03-28T23:00:00Z",
        date="2027-03-28",
        sequence=20906,
        next_end="2027-03-29T23:00:00Z",
    )


async def test_every_counts_from_the_handlers_own_start_across_a_restart(
    subscriber_on, replica, sql_url, host_time
):
    minutes = []
    host_time.set("2027-03-25T15:07:30Z")
    for instant in "2027-03-25T15:30:00Z", "2027-03-25T16:00:00Z":
        policies = subscriber_on(sql_url)
        policies.every(15, MinuteHasPassed, name="rates")(lambda tick: minutes.append(tick.end.minute))
        await (await replica(policies)).hear(instant)
    assert minutes == [22, 37, 52]


async def test_at_one_instant_shorter_units_run_first_and_countdowns_last(subscriber_on, replica, host_time):
    policies, order = subscriber_on("memory://"), []
    host_time.set("2027-03-25T23:59:00Z")

    def note(name):
        return lambda event: order.append(name)

    second, first = (policies.countdown(name)(note(name)) for name in ("z", "a"))
    policies.schedule("0 0 * * *", name="cron")(note("cron"))
    policies.on(DayHasPassed, name="day 2")(note("day 2"))
    policies.on(DayHasPassed, name="day 1")(note("day 1"))
    policies.on(HourHasPassed, name="hour")(note("hour"))
    await first.start("k", days=1)
    await second.start("k", minutes=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert order == ["hour", "day 2", "day 1", "cron", "z", "a"]


@pytest.mark.parametrize(
    ("declaration", "zone", "expected"),
    [
        ("0 9 * * mon-fri", None, "2027-03-26T09:00:00Z"),
        ("0 9 * * mon-fri", "America/New_York", "2027-03-26T13:00:00Z"),
        ("Daily at 9:00 Asia/Tokyo", None, "2027-03-26T00:00:00Z"),
        (Recurrence.parse("0 9 */13 * *", dialect="modulo", zone="Asia/Tokyo"), None, "2027-03-26T00:00:00Z"),
        ("DTSTART:20200101T090000\nRRULE:FREQ=DAILY", None, "2027-03-26T09:00:00Z"),
    ],
)
async def test_a_schedule_is_in_its_own_zone_or_else_the_subscribers(
    subscriber_on, replica, declaration, zone, expected
):
    policies, ticks = subscriber_on("memory://"), []
    policies.schedule(declaration, zone=zone, name="report")(ticks.append)
    await (await replica(policies)).hear("2027-03-26T14:00:00Z")
    assert [(type(tick), tick.id) for tick in ticks] == [(Tick, f"report/{ticks[0].zone}/{expected}")]


async def test_a_finite_schedule_simply_ends(subscriber_on, replica):
    policies, ticks = subscriber_on("memory://"), []
    policies.schedule("DTSTART:20270326T090000\nRRULE:FREQ=DAILY;COUNT=2", name="twice")(ticks.append)
    await (await replica(policies)).hear("2028-01-01T00:00:00Z")
    await (await replica(policies)).hear("2029-01-01T00:00:00Z")
    assert [tick.sequence for tick in ticks] == [1, 2]


async def test_latest_runs_once_for_a_backlog_and_keeps_its_rhythm(subscriber_on, replica):
    policies, minutes = subscriber_on("memory://"), []
    policies.every(10, MinuteHasPassed, missed="latest", name="m")(
        lambda tick: minutes.append(tick.end.minute)
    )
    running = await replica(policies)
    await running.hear("2027-03-25T15:35:00Z")
    await running.hear("2027-03-25T15:40:00Z")
    assert minutes == [30, 40]


async def test_a_plain_handler_runs_in_a_thread_and_its_now_is_its_instant(subscriber_on, replica):
    policies, seen = subscriber_on("memory://"), []
    policies.on(DayHasPassed, name="d")(
        lambda tick: seen.append((threading.current_thread(), policies.now_sync()))
    )
    await (await replica(policies)).hear("2027-03-26T18:00:00Z")
    [(thread, now)] = seen
    assert thread is not threading.current_thread()
    assert now == datetime(2027, 3, 26, tzinfo=UTC)
    assert await policies.now() == datetime(2027, 3, 26, 18, tzinfo=UTC)


async def test_partials_and_callable_objects_are_awaited(subscriber_on, replica):
    policies, seen = subscriber_on("memory://"), []

    class Closer:
        async def __call__(self, tick, label="object"):
            seen.append(label)

    policies.on(DayHasPassed, name="a")(Closer())
    policies.on(DayHasPassed, name="b")(functools.partial(Closer().__call__, label="partial"))
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    assert seen == ["object", "partial"]


async def test_state_whose_handler_is_gone_is_kept_and_reported(subscriber_on, replica, sql_url):
    days = []

    def with_handler():
        policies = subscriber_on(sql_url)
        policies.on(DayHasPassed, name="close")(lambda tick: days.append(tick.date.day))
        return policies

    first = with_handler()
    await first.countdown("expiry")(print).start("k", days=99)
    await (await replica(first)).hear("2027-03-26T00:00:00Z")
    without = await replica(subscriber_on(sql_url))
    await without.hear("2027-03-27T00:00:00Z")
    assert without.undeclared == ["close", "expiry"]
    await (await replica(with_handler())).hear("2027-03-28T00:00:00Z")
    assert days == [25, 26, 27]


@pytest.mark.parametrize("old_offset", [3600, -3600])
async def test_a_tzdata_update_neither_repeats_nor_loses_a_day(subscriber_on, replica, old_offset):
    """The 25th was closed at a midnight that today's rules put an hour away."""
    policies, days, hours = subscriber_on("memory://"), [], []
    policies.on(DayHasPassed, name="day")(lambda tick: days.append(tick.date.day))
    policies.on(HourHasPassed, name="hour")(lambda tick: hours.append(tick.end.timestamp()))
    position = Position(seconds("2027-03-26T00:00:00Z") - old_offset, old_offset)
    await policies._access.store.write(
        "policies", lambda tx: tx.put(tick_row(name, position) for name in ("day", "hour"))
    )
    await (await replica(policies)).hear("2027-03-28T00:00:00Z")
    assert days == [26, 27]
    assert hours[0] == position.through + 3600


async def test_a_store_remembers_which_clock_it_follows(subscriber_on, replica, sql_url, monkeypatch):
    await replica(subscriber_on(sql_url, "real"))
    monkeypatch.setenv("HASPASSED_SIMULATED", " Yes ")
    with pytest.raises(ValueError, match="follows the real clock"):
        await replica(subscriber_on(sql_url, "real"))
    await replica(subscriber_on(sql_url, "fake"))
    with pytest.raises(ValueError, match="follows a fake clock"):
        await replica(subscriber_on(sql_url, "fake", simulated=False))


async def test_simulated_time_begins_at_the_first_message_for_every_process(subscriber_on, replica, sql_url):
    policies, ticks = subscriber_on(sql_url, simulated=True), []
    policies.on(DayHasPassed, name="close")(ticks.append)
    running = await replica(policies)
    with pytest.raises(RuntimeError, match="has not begun"):
        await policies.now()
    await running.hear("2001-01-01T00:00:00Z")
    await running.hear("2001-01-02T06:00:00Z")
    assert [tick.id for tick in ticks] == ["simulated/day/Europe/London/2001-01-02T00:00:00Z"]
    assert await subscriber_on(sql_url).now() == datetime(2001, 1, 2, 6, tzinfo=UTC)


async def test_what_a_handler_logs_is_tagged_with_its_run(subscriber_on, replica, caplog):
    policies = subscriber_on("memory://")
    expire = policies.countdown("expiry")(lambda due: logging.getLogger("app").warning("inside"))
    await expire.start("policy-1", days=1)
    await (await replica(policies)).hear("2027-03-26T00:00:00Z")
    logging.getLogger("app").warning("outside")
    tags = [record.haspassed_run for record in caplog.records]
    assert tags == ["policies/expiry/policy-1/2027-03-26T00:00:00Z#1", ""]


def generator(tick):
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda s: s.on(Tick), "not the event of a unit"),
        (lambda s: s.on(DayHasPassed)(lambda tick: None), "give name="),
        (lambda s: s.on(DayHasPassed)(generator), "is a generator"),
        (lambda s: s.on(DayHasPassed, name="n")(lambda tick, session: None), "if it wants one, `db`"),
        (lambda s: s.on(DayHasPassed, missed="last")(repr), '"all" or "latest"'),
        (lambda s: s.on(DayHasPassed, timeout=0)(repr), "above zero"),
        (lambda s: s.on(DayHasPassed, zone="Europe/Londres"), "did you mean"),
        (lambda s: s.every(0, DayHasPassed)(repr), "must be 1 to"),
        (lambda s: s.schedule("Daily at 9:00 Asia/Tokyo", zone="UTC"), "Asia/Tokyo"),
        (lambda s: s.schedule("0 9 * * *", name="day")(repr), "would pass for that unit"),
        (lambda s: s.countdown(repr), "needs a name"),
        (lambda s: s.countdown("c", batch=0)(repr), "batch is 0"),
        (lambda s: (s.on(DayHasPassed)(repr), s.counter("repr")), "already has something named 'repr'"),
        (lambda s: Subscriber("haspassed:lease", zone="UTC"), "not a usable name"),
        (lambda s: Subscriber("s", zone="UTC", table_prefix="a; b"), "table_prefix"),
        (lambda s: s.run_sync("amqp://127.0.0.1:1"), 'sqlite:///s.db.*store="memory://"'),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, message):
    with pytest.raises((ValueError, TypeError), match=message):
        declare(Subscriber("s", zone="UTC"))


async def test_a_change_of_zone_at_a_clock_change_runs_no_day_twice(subscriber_on, replica, sqlite_url):
    days = []
    for zone, instant in ("America/New_York", "2027-03-28T05:00Z"), ("Europe/London", "2027-03-29T05:00Z"):
        policies = subscriber_on(sqlite_url, zone=zone)
        policies.on(DayHasPassed, name="close")(lambda tick: days.append(tick.date.day))
        await (await replica(policies)).hear(instant)
    assert days == [25, 26, 27, 28]


async def test_what_is_declared_while_it_runs_is_taken_up(subscriber_on, replica):
    policies, events = subscriber_on("memory://"), []
    running = await replica(policies)
    await running.hear("2027-03-26T12:00:00Z")
    policies.on(DayHasPassed, name="late")(events.append)
    await policies.countdown("later")(events.append).start("k", days=1)
    await running.hear("2027-03-26T12:01:00Z")
    await running.hear("2027-03-27T00:00:00Z")
    assert [event.id[-20:] for event in events] == ["2027-03-27T00:00:00Z"] * 2


@pytest.mark.parametrize("tables", [["work"], ["work", "progress"]])
async def test_rows_that_vanish_are_an_error_and_not_silence(subscriber_on, replica, engine, tables):
    policies = subscriber_on(engine)
    policies.on(DayHasPassed)(repr)
    running = await replica(policies, persistent=False)
    await running.hear("2027-03-26T00:00:00Z")
    with engine.begin() as connection:
        for table in tables:
            connection.exec_driver_sql(f"DELETE FROM haspassed_{table}")
    with pytest.raises(LookupError, match="are gone"):
        await running.hear("2027-03-27T00:00:00Z")
