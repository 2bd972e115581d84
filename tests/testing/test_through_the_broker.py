"""The fake clock with subscribers in processes of their own."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from itertools import pairwise

import aio_pika
import pytest

from haspassed import DayHasPassed
from haspassed.testing import FakeClock, Faults, HandlerFailed
from tests.support.processes import HASPASSED, until

START = "2027-03-25T15:00:00Z"

SERVICES = """
import asyncio
from pathlib import Path

from haspassed import DayHasPassed, Subscriber


def note(what, instant):
    with open("journal", "a") as journal:
        print(f"{instant:%m-%d %H:%M} {what}", file=journal)


daily = Subscriber("daily", zone="UTC", store="memory://")
orders = Subscriber("orders", zone="UTC", store="memory://")
parcels = Subscriber("parcels", zone="UTC", store="sqlite:///parcels.db")


@daily.on(DayHasPassed)
async def day(tick):
    if Path("broken").exists():
        raise RuntimeError("the ledger is locked")
    note("day", tick.end)


@orders.schedule("0 9 * * fri")
async def order(tick):
    await asyncio.sleep(0.2)  # a clock that did not wait would let the others run ahead
    await deliver.start("at once", at=tick.end)
    await deliver.start("later", hours=2)
    note("ordered", tick.end)


@parcels.countdown("delivery")
async def deliver(due):
    await asyncio.sleep(0.1)
    note(f"delivered {due.key}", due.at)
"""


class Services:
    """Simulated subscriber processes on one exchange, and the journal that they all write to."""

    def __init__(self, own, spawn, folder):
        self.flags = ["--broker", own.url, "--exchange", own.exchange]
        self.broken = folder / "broken"
        self._own, self._spawn, self._folder = own, spawn, folder
        (folder / "services.py").write_text(SERVICES)
        (folder / "journal").touch()

    def start(self, name):
        self._own.subscribers.add(name)
        command = [*HASPASSED, "subscribe", f"services:{name}", *self.flags, "--simulated"]
        return self._spawn(*command, cwd=self._folder)

    def clock(self, *wait_for, timeout=90, **options):
        url, exchange = self._own.url, self._own.exchange
        return FakeClock(broker=url, exchange=exchange, wait_for=wait_for, timeout=timeout, **options)

    @property
    def journal(self):
        return (self._folder / "journal").read_text().splitlines()

    @asynccontextmanager
    async def plain_client(self, binding="#"):
        """Gives a function that takes all the events published so far."""
        async with await aio_pika.connect(self._own.url) as connection:
            channel = await connection.channel()
            exchange = await channel.declare_exchange(self._own.exchange, "topic", durable=True)
            queue = await channel.declare_queue(exclusive=True)
            await queue.bind(exchange, binding)

            async def take():
                events = []
                while message := await queue.get(no_ack=True, fail=False):
                    events.append(json.loads(message.body) | {"routing_key": message.routing_key})
                return events

            yield take

    @asynccontextmanager
    async def without_the_sdk(self, answer, *, correlate=True):
        """A subscriber named "other", whose answer's data is `answer` of the question's."""
        async with await aio_pika.connect(self._own.url) as connection:
            channel = await connection.channel()
            exchange = await channel.declare_exchange(self._own.exchange, "topic", durable=True)
            queue = await channel.declare_queue(exclusive=True)
            await queue.bind(exchange, "time-has-reached")

            async def reply(question):
                data = {"subscriber": "other", **answer(json.loads(question.body)["data"])}
                event = {"specversion": "1.0", "id": "1", "source": "/haspassed", "data": data}
                body = json.dumps(event | {"type": "subscriber-has-finished"}).encode()
                message = aio_pika.Message(body, correlation_id=question.message_id if correlate else None)
                await channel.default_exchange.publish(message, question.reply_to, mandatory=False)

            await queue.consume(reply, no_ack=True)
            yield


def ticks_of(events):
    return [event for event in events if event["type"].endswith("-has-passed")]


def days(*dates):
    return [f"{date} 00:00 day" for date in dates]


@pytest.fixture
def services(haspassed_exchange, spawn, tmp_path):
    return Services(haspassed_exchange, spawn, tmp_path)


async def test_processes_move_in_step_and_give_each_other_work(services):
    for name in "daily", "orders", "parcels":
        services.start(name)
    async with services.clock("parcels", "daily", "orders", start=START) as clock:
        await clock.tick(DayHasPassed, times=2)
        assert services.journal == [
            "03-26 00:00 day",
            "03-26 09:00 ordered",
            "03-26 09:00 delivered at once",
            "03-26 11:00 delivered later",
            "03-27 00:00 day",
        ]
        await clock.advance_to("2027-04-02T09:00:00Z")
        assert services.journal[-2:] == ["04-02 09:00 ordered", "04-02 09:00 delivered at once"]


async def test_it_stops_only_where_there_is_work(services):
    services.start("orders")
    services.start("parcels")
    async with (
        services.plain_client("time-has-reached") as take,
        services.clock("orders", "parcels", start=START, units="hour") as clock,
    ):
        await clock.advance(days=5)
        stops = sorted({event["time"] for event in await take() if "time" in event})
    assert stops == [START, "2027-03-26T09:00:00Z", "2027-03-26T11:00:00Z", "2027-03-30T15:00:00Z"]


async def test_it_waits_for_a_subscriber_that_is_still_starting(services):
    async def run():
        async with services.clock("daily", start=START) as clock:
            await clock.advance(days=1)

    async with services.plain_client() as take:
        running = asyncio.create_task(run())
        await until(take)  # the clock has asked, and nobody was there
        services.start("daily")
        await running
    assert services.journal == days("03-26")


async def test_a_silent_subscriber_is_named_and_catches_up_when_it_wakes(services):
    daily = services.start("daily")
    services.start("parcels")
    async with services.clock("daily", "parcels", start=START):
        pass
    async with services.clock("daily", "parcels", timeout=3) as clock:
        daily.freeze()
        with pytest.raises(TimeoutError, match="no answer in 3 s from daily on exchange"):
            await clock.advance(days=2)
        daily.thaw()
    async with services.clock("daily", "parcels") as clock:
        await clock.advance(days=2)
    assert services.journal == days("03-26", "03-27")


async def test_a_failing_handler_stops_the_clock_and_the_next_call_tries_again(services):
    services.start("daily")
    async with services.clock("daily", start=START) as clock:
        services.broken.touch()
        for _ in range(2):
            with pytest.raises(HandlerFailed, match=r"(?s)daily: 'day' failed at 2027-03-26T00.*is locked"):
                await clock.advance(days=3)
            assert clock.now == datetime(2027, 3, 26, tzinfo=UTC)
        services.broken.unlink()
        await clock.advance(days=1)
    assert services.journal == days("03-26", "03-27")


async def test_without_start_it_resumes_and_a_start_in_the_past_is_refused(services):
    first = services.start("parcels")
    async with services.clock("parcels", start=START) as clock:
        await clock.advance(days=2)
    first.kill()
    services.start("parcels")
    with pytest.raises(ValueError, match="in the past of parcels, which has reached 2027-03-27T15:00:00Z"):
        await services.clock("parcels", start=START).__aenter__()
    async with services.clock("parcels") as clock:
        assert clock.now == datetime(2027, 3, 27, 15, tzinfo=UTC)


async def test_the_exchange_of_a_real_clock_is_refused_even_while_that_is_down(services, spawn):
    real = spawn(*HASPASSED, "run", *services.flags, "--units", "year")
    await until(lambda: "leading" in real.log)
    real.kill()
    async with services.plain_client() as take:
        with pytest.raises(ValueError, match="belongs to a real clock"):
            await services.clock(start=START).__aenter__()
        assert await take() == []


async def test_a_plain_client_sees_simulated_ticks_that_tile_in_the_chosen_units_and_zones(services):
    zones = ["Europe/London", "Asia/Tokyo"]
    async with services.plain_client() as take:
        async with services.clock(start=START, units="hour,day", zone=zones) as clock:
            await clock.advance(days=12)  # more than one batch, and London's clocks go forward
        ticks = ticks_of(await take())
    assert all(tick["data"]["simulated"] and tick["id"].startswith("simulated/") for tick in ticks)
    order = [(tick["time"], tick["data"]["series"] == "day") for tick in ticks]
    assert order == sorted(order)
    series = {}
    for tick in ticks:
        series.setdefault(tick["routing_key"], []).append(tick["data"])
    assert {key: len(periods) for key, periods in series.items()} == {
        f"{unit}-has-passed.{zone}": count for unit, count in [("hour", 288), ("day", 12)] for zone in zones
    }
    for periods in series.values():
        for before, after in pairwise(periods):
            assert (after["start"], after["sequence"]) == (before["end"], before["sequence"] + 1)
    assert series["day-has-passed.Europe/London"][3]["end"] == "2027-03-28T23:00:00Z"


async def test_a_subscriber_is_exact_through_faults(services):
    services.start("daily")
    faults = Faults(seed=1, double=0.3, drop=0.3, reorder=0.3)
    async with services.plain_client() as take:
        async with services.clock("daily", start="2027-04-01T00:00:00Z", faults=faults) as clock:
            await clock.advance(days=29)
        sent = [tick["data"]["sequence"] for tick in ticks_of(await take())]
    assert sent != sorted(sent)
    assert len(set(sent)) < min(len(sent), 29)
    assert services.journal == days(*(f"04-{day:02}" for day in range(2, 31)))


async def test_after_an_outage_all_is_heard_at_once_even_if_a_handler_then_fails(services):
    services.start("daily")
    async with services.plain_client() as take, services.clock("daily", start=START) as clock:
        await clock.outage(days=3)
        assert services.journal == days("03-26", "03-27", "03-28")
        events = await take()
        assert {event.get("time") for event in events if event not in ticks_of(events)} == {
            None,
            START,
            "2027-03-28T15:00:00Z",
        }
        assert len(ticks_of(events)) == 3
        services.broken.touch()
        with pytest.raises(HandlerFailed):
            await clock.outage(days=2)
        assert len(ticks_of(await take())) == 2


def test_a_plain_with(services):
    services.start("daily")
    with services.clock("daily", start=START) as clock:
        clock.tick_sync(DayHasPassed)
        clock.advance_sync(days=1)
        assert services.journal == days("03-26", "03-27")


@pytest.mark.parametrize(
    ("answer", "correlate", "complaint"),
    [
        (lambda asked: {"reached": asked["end"]}, False, "correlation_id"),
        (lambda asked: {}, True, "reached: Field required"),
        (lambda asked: {"reached": None}, True, f"other had not reached {START}"),
        (lambda asked: {"reached": asked["end"], "next_due": START}, True, "next_due must be later"),
    ],
)
async def test_an_answer_that_breaks_the_contract_is_explained(services, answer, correlate, complaint):
    async with services.without_the_sdk(answer, correlate=correlate):
        with pytest.raises((TimeoutError, ValueError), match=complaint):
            await services.clock("other", start=START, timeout=2).__aenter__()
