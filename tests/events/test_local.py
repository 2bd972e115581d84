"""`local://`: no broker, and the host's time."""

import asyncio
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, SecondHasPassed, Subscriber, host
from haspassed.subscriber.worker import worker
from haspassed.testing import FakeClock
from tests.subscriber.rig import metric
from tests.support.clocks import SetTime, running_clock
from tests.support.processes import HASPASSED, haspassed, until

DAY = 86400


@pytest.fixture
def shift(monkeypatch):
    """Sets the host's time off by so many seconds, and its time since boot too unless that `leaps`."""
    since_boot = host.since_boot

    def shift(seconds, *, leaps=False):
        monkeypatch.setattr(host, "now", lambda: time.time() + seconds)
        monkeypatch.setattr(host, "since_boot", lambda: since_boot() + (0 if leaps else seconds))

    return shift


def daily(store, days):
    policies = Subscriber("policies", zone="UTC", store=store)
    policies.on(DayHasPassed, name="day")(days.append)
    return policies


async def test_a_key_fires_when_it_is_due_and_never_before():
    policies, fired = Subscriber("policies", zone="UTC", store="memory://"), []
    expire = policies.countdown("expiry")(lambda due: fired.append(datetime.now(UTC) - due.at))
    async with policies.lifespan(" Local:// "):
        await expire.start("p1", at=datetime.now(UTC) + timedelta(seconds=0.5))
        await until(lambda: fired)
    assert fired[0] >= timedelta(0)


async def test_it_catches_up_after_downtime_unless_that_is_too_long(sqlite_url, shift, caplog):
    days = []
    async with daily(sqlite_url, days).lifespan("local://"):
        pass
    shift(3 * DAY)
    async with daily(sqlite_url, days).lifespan("local://"):
        await until(lambda: len(days) == 3)
    shift(43 * DAY)
    async with daily(sqlite_url, days).lifespan("local://"):
        await asyncio.sleep(0.2)
    assert len(days) == 3
    assert "local://?max-catch-up=42d" in caplog.text
    async with daily(sqlite_url, days).lifespan("local://?max-catch-up=42d"):
        await until(lambda: len(days) == 43)
    shift(0)
    async with daily(sqlite_url, days).lifespan("local://"):
        assert "in the future" in caplog.text


async def test_a_store_moves_to_a_broker_and_back(sqlite_url, haspassed_exchange):
    own, seconds = haspassed_exchange, []
    policies = Subscriber("policies", zone="UTC", store=sqlite_url)
    policies.on(SecondHasPassed, name="second")(lambda tick, db: seconds.append(tick.sequence))
    async with running_clock(own, time.time, units=["second"]):
        for url in "local://", own.url, "local://":
            async with policies.lifespan(url, exchange=own.exchange):
                await until(lambda now=time.time(): seconds and seconds[-1] > now)  # noqa: B008
    assert seconds == list(range(seconds[0], seconds[-1] + 1))


async def test_a_leap_is_believed_only_once_it_has_stood(shift):
    days = []
    service = daily("memory://", days)._runtime.make_service("local://?accept-leap-after=2s", None)
    running = asyncio.create_task(service.run())
    await service.attempted[0].wait()
    shift(2 * DAY, leaps=True)
    assert "leapt 2d ahead" in await until(service.not_ready)
    await asyncio.sleep(0.3)
    assert days == []
    await until(lambda: len(days) == 2)
    assert service.not_ready() is None
    running.cancel()
    await asyncio.wait([running])


async def test_a_restart_on_a_host_that_has_leapt_holds(sqlite_url, shift, monkeypatch, caplog):
    days = []
    monkeypatch.setattr(host, "boot_id", lambda: "one-boot")
    async with daily(sqlite_url, days).lifespan("local://"):
        pass
    shift(20 * DAY, leaps=True)
    for _ in range(2):
        caplog.clear()
        async with (policies := daily(sqlite_url, days)).lifespan("local://"):
            assert "leapt 20d ahead" in caplog.text
            assert metric(policies, "heard_lag_seconds") >= 20 * DAY
    async with daily(sqlite_url, days).lifespan("local://?accept-leap-after=0s"):
        await until(lambda: len(days) == 20)


@pytest.mark.parametrize("has_a_broker", [False, True])
async def test_a_host_that_is_ahead_of_postgresql_holds(
    postgresql_url, haspassed_exchange, shift, has_a_broker, caplog
):
    own, policies = haspassed_exchange, Subscriber("policies", zone="UTC", store=postgresql_url)
    seconds = []
    policies.on(SecondHasPassed, name="second", missed="latest")(seconds.append)
    now = SetTime(datetime.now(UTC).isoformat())
    async with running_clock(own, now, units=["second"]):
        async with policies.lifespan(own.url if has_a_broker else "local://", exchange=own.exchange):
            pass
        shift(600)  # as if it had booted with that time
        now.seconds += 3
        async with policies.lifespan(own.url if has_a_broker else "local://", exchange=own.exchange):
            await until(lambda: "this host's time is 10m ahead of the database's" in caplog.text)
            assert (metric(policies, "heard_lag_seconds") or 600) > 590
            before = len(seconds)
            shift(4)
            await until(lambda: len(seconds) > before)


async def test_a_commit_wakes_the_worker_and_events_reach_this_process(engine, monkeypatch, caplog):
    shop, till = (Subscriber(name, zone="UTC", store=engine) for name in ("local-shop", "local-till"))
    heard = []
    till.on_event("rung-up", name="book")(heard.append)

    # With no poll and no passing second, only the commit can wake it.
    monkeypatch.setattr(worker, "POLL", 600)
    monkeypatch.setattr("haspassed.subscriber.time.local.LocalTime.step", lambda self: asyncio.sleep(0))

    def sell():
        with Session(engine) as db, db.begin():
            shop.publish_sync("rung-up", 2, db=db)

    async with shop.lifespan("local://"):
        await shop.publish("rung-up", 1)  # it is kept for the one that has yet to start
        await shop.publish("unheard-of")
        await until(lambda: "keeps its events of type 'unheard-of'" in caplog.text)
        async with till.lifespan("local://"):
            await until(lambda: heard)
            await asyncio.sleep(0.4)
            await asyncio.to_thread(sell)
            await until(lambda: len(heard) == 2, 10)
    assert [event.data for event in heard] == [1, 2]


APP = """
from haspassed import SecondHasPassed, Subscriber

policies = Subscriber("policies", zone="UTC", store="sqlite:///policies.db")

@policies.on(SecondHasPassed)
async def second(tick):
    print("tick", tick.sequence, flush=True)
    await policies.publish("ticked", tick.sequence)

@policies.on_event("ticked")
async def ticked(event):
    print("event", event.data, flush=True)
"""


async def test_two_processes_on_one_store_do_each_thing_once(spawn, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    both = [
        spawn(*HASPASSED, "subscribe", "app:policies", "--broker", "local://", cwd=tmp_path) for _ in "ab"
    ]

    def printed(kind):
        lines = [line.split() for each in both for line in each.output.split("\n")[:-1]]
        return sorted(int(number) for what, number in lines if what == kind)

    await until(lambda: all("this host's time" in each.log for each in both), 60)
    before = len(printed("event"))
    await until(lambda: len(printed("event")) >= before + 2)
    assert [each.terminate() for each in both] == [0, 0]
    first = printed("tick")[0]
    for numbers in printed("tick"), printed("event"):
        assert numbers == list(range(first, first + len(numbers)))


TWO_SERVICES = """
import asyncio, sys
from haspassed import Subscriber

shop = Subscriber("shop", zone="UTC", store="sqlite:///shop.db")
services = [shop]
if "both" in sys.argv:
    services.append(till := Subscriber("till", zone="UTC", store="sqlite:///till.db"))
    till.on_event("sold", name="book")(lambda event: print(event.data, flush=True))

async def main():
    await asyncio.gather(*(each.run("local://") for each in services))

asyncio.run(main())
"""


async def test_a_process_that_lacks_the_receiver_leaves_its_events_for_one_that_has_it(spawn, tmp_path):
    (tmp_path / "app.py").write_text(TWO_SERVICES)
    shop = Subscriber("shop", zone="UTC", store=f"sqlite:///{tmp_path}/shop.db")
    for number in range(20):
        await shop.publish("sold", number)
    alone = spawn(sys.executable, "app.py", cwd=tmp_path)
    await until(lambda: "keeps its events of type 'sold'" in alone.log, 60)
    both = spawn(sys.executable, "app.py", "both", cwd=tmp_path)
    for number in range(20, 40):
        await shop.publish("sold", number)
    await until(lambda: len(both.output.split()) == 40, 60)
    assert both.output.split() == list(map(str, range(40)))


@pytest.mark.parametrize(
    ("url", "simulated", "message"),
    [
        ("local://localhost", False, "takes no host"),
        ("local://?max-catchup=1d", False, "did you mean 'max-catch-up'"),
        ("local://?max-catch-up=0s", False, "at least 1s|zero"),
        ("local://", True, "is simulated"),
    ],
)
async def test_what_makes_no_sense_is_refused(url, simulated, message):
    with pytest.raises(ValueError, match=message):
        await Subscriber("policies", zone="UTC", store="memory://", simulated=simulated).run(url)


def test_nothing_can_move_it():
    with pytest.raises(ValueError, match="host's own time"):
        FakeClock(broker="local://")
    done = haspassed("advance", "1d", "--broker", "local://")
    assert (done.returncode, "local://" in done.stderr, "RabbitMQ" in done.stderr) == (2, True, True)


async def test_events_keep_their_order_while_their_receiver_starts(sqlite_url, monkeypatch):
    policies, billing = (
        Subscriber("p", zone="UTC", store=sqlite_url),
        Subscriber("b", zone="UTC", store="memory://"),
    )
    seen, migrate = [], billing._access.store.migrate
    billing.on_event("ordered", name="note")(lambda event: seen.append(event.data))
    await policies.publish("ordered", 1)

    async def slowly():
        await until(lambda: any(each.time.reached for each in policies._runtime.workers))
        await asyncio.sleep(0.1)
        await migrate()

    monkeypatch.setattr(billing._access.store, "migrate", slowly)
    both = asyncio.gather(policies.run("local://"), billing.run("local://"), return_exceptions=True)
    await until(lambda: any(each.time.reached for each in billing._runtime.workers))
    await policies.publish("ordered", 2)
    await until(lambda: len(seen) == 2)
    both.cancel()
    await asyncio.wait([both])
    assert seen == [1, 2]


async def test_after_a_restart_the_events_of_the_downtime_come_before_later_timers(sqlite_url, shift):
    shop, till = (
        Subscriber(name, zone="UTC", store=sqlite_url) for name in ("restarted-shop", "restarted-till")
    )
    fee = till.countdown("fee")(lambda due: fined.append(due.key))
    till.on_event("settled", name="settled")(lambda event: fee.cancel_sync(event.subject))
    fined = []
    await fee.start_many(["paid", "unpaid"], hours=2)
    await shop.publish("settled", subject="paid")
    shift(DAY)
    both = asyncio.gather(till.run("local://"), shop.run("local://"), return_exceptions=True)
    await until(lambda: "unpaid" in fined)
    both.cancel()
    await asyncio.wait([both])
    assert fined == ["unpaid"]


async def test_events_for_a_receiver_that_is_only_stopped_are_kept_for_good(sqlite_url, shift, caplog):
    shop, till = (Subscriber(name, zone="UTC", store=sqlite_url) for name in ("patient-shop", "late-till"))
    heard = []
    till.on_event("put-by", name="book")(heard.append)
    await shop.publish("put-by")
    for days in 0, 8:
        shift(days * DAY)
        caplog.clear()
        async with shop.lifespan("local://"):
            await until(lambda: "until they are taken, as late-till handles it" in caplog.text)
    async with shop.lifespan("local://"), till.lifespan("local://"):
        await until(lambda: heard)


async def test_a_store_that_ran_ahead_comes_back_once_the_hosts_time_has_stood(shift):
    shop = Subscriber("shop", zone="UTC", store="memory://")
    shift(20 * DAY, leaps=True)
    service = shop._runtime.make_service("local://", None)
    await service._worker.open()
    await service._source.step()
    for stood, is_ready in (0, False), (15 * 60, True):
        shift(stood)
        await service._source.step()
        assert (service._source.trouble is None) == is_ready
    await service._worker.drain()
    assert service._worker.time.reached < time.time() + DAY
