"""Doubled, late and missing messages, and restarts, in any mix."""

import asyncio
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Subscriber
from haspassed.events.encoding import encode_tick
from haspassed.events.series import Timeline, choose_series
from haspassed.recurrence import to_seconds
from haspassed.subscriber.subscriber import runtime_of
from haspassed.subscriber.time.time import FakeTime
from haspassed.subscriber.worker.slots import OneSlot
from tests.subscriber.rig import Sent, seconds

START = seconds("2027-10-30T10:00:00Z")  # the clocks go back that night
STREAM = [
    encode_tick(tick).body
    for tick in Timeline(choose_series(["hour", "day"], ["UTC"]), START - 1, simulated=True).take(
        START + 40 * 3600
    )
]
RESTART = None


def service(store, calls):
    subscriber = Subscriber("policies", zone="Europe/London", store=store)

    async def note(event):
        calls.append((event.id, await subscriber.now()))

    @subscriber.countdown("expiry", batch=3)
    async def expire(dues):
        calls.append([due.id for due in dues])

    @subscriber.every(5, HourHasPassed)
    async def sell(tick):
        await note(tick)
        await expire.start_many([f"{tick.sequence}-{n}" for n in range(4)], days=1, group=str(tick.sequence))
        await expire.cancel(group=str(tick.sequence - 10))
        await remind.start(str(tick.sequence % 2), minutes=100, repeat=250)

    remind = subscriber.countdown("reminder")(note)
    subscriber.on(DayHasPassed)(note)
    subscriber.every(400, MinuteHasPassed, name="rates")(note)
    subscriber.schedule("30 1 * * *", name="nightly")(note)
    return subscriber


async def calls_from(events, store):
    calls, subscriber, worker = [], None, None
    for event in [RESTART, STREAM[0], *events, STREAM[-1]]:
        if event is RESTART:
            if subscriber is None or store != "memory://":
                subscriber and await subscriber._access.store.close()
                subscriber = service(store, calls)
            worker = runtime_of(subscriber).make_worker(FakeTime(), Sent(), OneSlot)
            await worker.open()
        else:
            await worker.hear(to_seconds(runtime_of(subscriber).checks.admit(event, 0, simulated=True).end))
            await worker.drain()
    await subscriber._access.store.close()
    return calls


@pytest.mark.parametrize(("kind", "examples"), [("memory", 60), ("sqlite", 3), ("postgresql", 3)])
def test_handlers_see_the_calls_of_a_clean_stream(kind, examples, request):
    clean = asyncio.run(calls_from(STREAM, "memory://"))
    assert len(clean) > 30

    @settings(max_examples=examples, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.sampled_from([*STREAM, *[RESTART] * 8]), max_size=40), st.booleans())
    def check(events, mostly_in_order):
        if mostly_in_order:
            ordered = iter(sorted(filter(None, events), key=STREAM.index))
            events = [event and next(ordered) for event in events]
        with ExitStack() as stack:
            store = "memory://"
            if kind == "sqlite":
                store = f"sqlite:///{stack.enter_context(TemporaryDirectory())}/store.db"
            elif kind == "postgresql":
                store = stack.enter_context(request.getfixturevalue("postgres").database())
            assert asyncio.run(calls_from(events, store)) == clean

    check()
