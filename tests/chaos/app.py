"""The subscribers under test. expected.py says again, with no haspassed, what these handlers must come to.

Every call of a handler is reported on standard output. One with `db` also writes a row, and no constraint
stops it writing one twice.
"""

import asyncio
import json
import os
import random
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from sqlalchemy import text

from haspassed import Due, Event, SecondHasPassed, Subscriber, host
from haspassed.stores.sql.subscribers import Subscribers
from tests.chaos.expected import DEADLY_STATUS, EDITIONS

if error_file := os.environ.get("CHAOS_HOST_ERROR"):  # libfaketime breaks `time.sleep`
    host.now = lambda: time.time() + int(Path(error_file).read_text())
    Subscribers.server_time = lambda _: int(host.now())  # the database's host is as wrong

ledger = Subscriber("ledger", zone="UTC", store=os.environ["CHAOS_STORE"])
audit = Subscriber("audit", zone="UTC", store=os.environ["CHAOS_STORE"])

INSERT = text("INSERT INTO effects (handler, key, instant) VALUES (:handler, :key, :instant)")
PUBLISHED = text(
    "INSERT INTO effects (handler, key, instant, verb) VALUES ('audited', :key, :instant, 'publish')"
)


async def announce(db, instant=0):
    """An event that no other attempt has, and a row which says that it committed.

    Those with an instant are a tick handler's, and share a subject.
    """
    key = f"e{uuid4().hex[:12]}"
    await ledger.publish("booked", key, subject="ticks" if instant else key, db=db)
    await db.execute(PUBLISHED, {"key": key, "instant": instant})


def report(**fields):
    os.write(1, f"{json.dumps(fields)}\n".encode())


@contextmanager
def visit(handler, *works, dawdle=0.15):
    """Gives the rows to write, and how long to stay so that a fault can be aimed. A backlog seldom stays."""
    pieces = [key_and_instant(work) for work in works]
    attempts = [getattr(work, "attempt", 1) for work in works]
    pause = dawdle if abs(time.time() - pieces[0][1]) < 2 or random.random() < 0.03 else 0
    name = uuid4().hex
    report(visit=name, began=time.time(), handler=handler, pieces=pieces, attempts=attempts, pause=pause)
    finished = False
    try:
        yield [{"handler": handler, "key": key, "instant": instant} for key, instant in pieces], pause
        if handler in ("charge", "audited") and attempts == [1] and random.random() < 0.05:
            raise ConnectionError("a passing error")
        finished = True
    finally:
        report(visit=name, ended=time.time(), finished=finished)


def key_and_instant(work):
    if isinstance(work, Event):
        return work.data, int(work.time.timestamp())
    return (work.key, int(work.at.timestamp())) if isinstance(work, Due) else ("", int(work.end.timestamp()))


def after(tick, seconds):
    return tick.end + timedelta(seconds=seconds)


def countdown(name, *, plain, db, dawdle=0.15, **options):
    """A countdown that does nothing but show that it ran."""

    def visit_of(due):
        return visit(name, *(due if "batch" in options else [due]), dawdle=dawdle)

    def plain_with_db(due, db):
        with visit_of(due) as (rows, pause):
            db.execute(INSERT, rows)
            time.sleep(pause)

    async def async_with_db(due, db):
        with visit_of(due) as (rows, pause):
            await db.execute(INSERT, rows)
            await asyncio.sleep(pause)

    def plain_alone(due):
        with visit_of(due) as (_, pause):
            time.sleep(pause)

    async def async_alone(due):
        with visit_of(due) as (_, pause):
            await asyncio.sleep(pause)

    handlers = (plain_with_db, async_with_db) if db else (plain_alone, async_alone)
    return ledger.countdown(name, **options)(handlers[not plain])


@ledger.on(SecondHasPassed)
async def each_second(tick, db):
    with visit("each_second", tick, dawdle=0.1) as (rows, pause):
        await db.execute(INSERT, rows)
        key = str(tick.sequence)
        if tick.sequence % 2 == 1:
            await announce(db, tick.sequence)
        if tick.sequence % 4 == 2:
            for each, delay in (charge, 2), (notify, 2), (settle, 3), (once, 3), (remind, 3):
                await each.start(key, at=after(tick, delay))
        if tick.sequence % 10 == 0:
            for each, delay in (bundle, 4), (batch, 4), (mail, 5):
                await each.start_many([f"{key}-{n}" for n in range(12)], at=after(tick, delay), db=db)
        await asyncio.sleep(pause)


@ledger.every(3, SecondHasPassed)
def every_third(tick, db):
    with visit("every_third", tick, dawdle=0.1) as (rows, pause):
        db.execute(INSERT, rows)
        db.commit()  # must not part the row from the progress
        time.sleep(pause)


@ledger.schedule("*/5 * * * * *", concurrency=1)
async def each_fifth(tick):
    """It has no `db`, and yet the countdown that it starts must fire exactly once."""
    with visit("each_fifth", tick, dawdle=0.5) as ([row], pause):
        await follow.start(f"f{row['instant']}", at=after(tick, 1))
        await asyncio.sleep(pause)


@ledger.schedule("*/20 * * * * *")
def each_twentieth(tick, db):
    with visit("each_twentieth", tick, dawdle=0) as ([row], _):
        db.execute(INSERT, row)
        key, last = f"t{row['instant']}", row["instant"] + 10
        repeating.start_sync(key, at=after(tick, 2), repeat=timedelta(seconds=2), payload=last)


@ledger.schedule(f"*/{EDITIONS[os.environ.get('CHAOS_EDITION', 'old')]} * * * * *")
def edited(tick, db):
    with visit("edited", tick, dawdle=0) as (rows, _):
        db.execute(INSERT, rows)


# These five share their keys. The first takes longer than the second by which it is ahead of the last.
settle = countdown("settle", plain=True, db=True, concurrency=2)
charge = countdown("charge", plain=False, db=True, concurrency=3, dawdle=1.2)
notify = countdown("notify", plain=True, db=False, concurrency=2)
once = countdown("once", plain=True, db=True, dawdle=0)
remind = countdown("remind", plain=False, db=False, dawdle=0.05)

# And these three.
bundle = countdown("bundle", plain=True, db=True, batch=6, concurrency=2)
batch = countdown("batch", plain=False, db=True, batch=10, dawdle=0.05)
mail = countdown("mail", plain=False, db=False, batch=6, concurrency=2)

follow = countdown("follow", plain=False, db=True, dawdle=0)

# The application restarts and cancels these.
raced = {
    "raced": countdown("raced", plain=True, db=True, dawdle=0.05),
    "raced_beside": countdown("raced_beside", plain=False, db=True, concurrency=2, dawdle=0.3),
    "raced_outside": countdown("raced_outside", plain=False, db=False, concurrency=2, dawdle=0.3),
}


@ledger.countdown("repeating")
async def repeating(due, db):
    with visit("repeating", due, dawdle=0) as (rows, _):
        await db.execute(INSERT, rows)
        if due.at.timestamp() == due.payload:
            await repeating.cancel(due.key)


@audit.on_event("booked")
async def audited(event, db):
    with visit("audited", event, dawdle=0.05) as (rows, pause):
        await db.execute(INSERT, rows)
        await asyncio.sleep(pause)


CLOSED = text("INSERT INTO effects (handler, key, instant, verb) VALUES ('audited', '', :instant, :verb)")


@audit.schedule("*/2 * * * * *")
async def look(tick, db):
    await db.execute(CLOSED, {"instant": int(tick.end.timestamp()), "verb": "look"})


@audit.schedule("*/2 * * * * *", after=ledger, concurrency=1)
async def close(tick, db):
    await db.execute(CLOSED, {"instant": int(tick.end.timestamp()), "verb": "close"})


def die(name, due):
    with visit(name, due, dawdle=0):
        time.sleep(0.5)  # so that other work is running, if any may be
        os._exit(DEADLY_STATUS)


deadly = {
    "deadly": ledger.countdown("deadly")(lambda due, db: die("deadly", due)),
    "deadly_beside": ledger.countdown("deadly_beside", concurrency=2)(lambda due: die("deadly_beside", due)),
}
