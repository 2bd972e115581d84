"""It runs on every release. Its first steps leave a row of each kind, and `carry_on` prints what fires."""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import haspassed
from haspassed import DayHasPassed, Subscriber, cli
from haspassed.testing import FakeClock, HandlerFailed

URL, STEP = os.environ["STORE"], os.environ.get("STEP")
IS_RICH = os.environ.get("WRITTEN_BY") != "0.1"  # it had no events, no Retry and no operators
IS_WRITING = STEP in ("write", "edit", "die")

shop, ran = Subscriber("shop", zone="Europe/London", store=URL), []
age = shop.counter("age")


@shop.on(DayHasPassed)
def close(tick):
    ran.append(tick.id)


@shop.on(DayHasPassed, zone="UTC")
def broken(tick):
    assert not (STEP == "edit" and tick.end.day == 29)
    ran.append(f"broken {tick.id}")


@shop.schedule("0 9 * * *" if STEP == "write" or not IS_RICH else "0 17 * * *")
def report(tick):
    ran.append(tick.id)


def fire(due):
    if due.payload == "declined" or (due.payload == "failing" and IS_WRITING):
        ran.append(f"tried {due.id} #{due.attempt}")
        raise KeyError(due.key) if due.payload == "declined" else OSError(due.key)
    if due.payload == "deadly" and IS_WRITING:
        os._exit(0)
    ran.append(f"{due.id} #{due.attempt} {due.payload}")


def note(event):
    assert not (IS_WRITING and event.data == "failing")
    ran.append(f"{event.type} {event.data} {event.time}")


retry = {"retry": haspassed.Retry(after=["1d", "5d"], on=KeyError)} if IS_RICH else {}
expire = shop.countdown("expiry", **retry)(fire)
if IS_RICH:
    once = shop.countdown("once", retry=haspassed.Retry(after=[], on=KeyError))(fire)
    shop.on_event("sold", name="book")(note)
    shop.on_event("held", name="hold")(note)


def manage(*words):
    with suppress(SystemExit):
        cli.main(["manage", "__main__:shop", *words])


async def write():
    async with FakeClock(shop, start="2027-03-25T15:00:00Z", store=URL) as clock:
        await age.start("customer")
        await expire.start("plain \u202e'", days=9, group="g", payload={"sum": 1, "text": 'a\n{"'})
        await expire.start("repeating", days=1, repeat=3)
        await expire.start("cancelled", days=9, group="gone")
        if IS_RICH:
            await expire.start("on a delay", days=1, payload="declined")
            await expire.start("paused on a delay", days=1, payload="declined")
            await once.start("given up", days=1, payload="declined")
            await expire.start_many(["paused", "extended"], days=5, repeat=7)
            await expire.start("fired", months=1, repeat=1)
            await shop.publish("sold", "handled")
        await clock.advance(days=2)
        if IS_RICH:
            Path("handled").write_text(clock.published[0].id)
            await expire.pause("paused")
            await expire.pause("paused on a delay")
            await expire.extend("extended", days=2)
            await clock._stepper.link._carrier.inboxes[0].take([b"unreadable"])


async def edit():
    if IS_RICH:
        for name in "report", "hold":
            await asyncio.to_thread(manage, "pause", name)
    async with FakeClock(shop, store=URL) as clock:
        await expire.start("failing", at="2027-03-29T00:00:00Z", payload="failing")
        if IS_RICH:
            await shop.publish("held", "waiting")
        with suppress(HandlerFailed):
            await clock.advance(days=2)
        if IS_RICH:
            await shop.publish("sold", "failing")
            with suppress(HandlerFailed):
                await clock.advance()
    if IS_RICH:
        await expire.start("deadly", at="2027-03-01T00:00:00Z", payload="deadly")
        with suppress(HandlerFailed):
            async with FakeClock(shop, store=URL):
                pass


async def finish():
    """What no worker has seen yet."""
    await expire.fire("fired")
    await shop.publish("sold", "unsent")
    await asyncio.to_thread(manage, "rerun", "close", "--from", "2027-03-26", "--to", "2027-03-27", "--yes")
    await asyncio.to_thread(manage, "trigger", "close")


async def carry_on():
    if IS_RICH:
        old, new = (f"haspassed.subscriber.{name}" for name in ("heartbeat", "worker.heartbeat"))
        (sys.modules.get(old) or sys.modules[new]).INTERVAL = 0.01
        keys = [each for each in await shop.pending() if each.key != "deadly"]
        ran.extend(f"pending {each.key} {each.at} {each.state} {each.attempts} {each.group}" for each in keys)
        for name in "report", "hold":
            await asyncio.to_thread(manage, "resume", name)
    await expire.cancel(group="gone")
    async with FakeClock(shop, store=URL) as clock:
        if IS_RICH:
            again = {"specversion": "1.0", "source": "shop", "type": "sold", "data": "again"}
            body = json.dumps(again | {"id": Path("handled").read_text()})
            await clock._stepper.link._carrier.inboxes[0].take([body.encode()])
            await clock.advance(days=1)
            for key in "paused", "paused on a delay":
                await expire.resume(key)
            await once.fire("given up")
        await clock.advance(days=9)
        ran.append(f"age {await age.count('customer', DayHasPassed)}")
    print(json.dumps(sorted(ran)))


async def serve_the_web():
    """A process that has the tables open while they are migrated."""
    await expire.start("before", at="2030-01-01T00:00:00Z")
    print("open", flush=True)
    while not Path("migrated").exists():
        time.sleep(0.02)
    await expire.start("after", at="2030-01-01T00:00:00Z")


if __name__ == "__main__":
    asyncio.run(globals()[STEP]())
