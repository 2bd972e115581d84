"""The subscriber under test. Each run writes a row, and no constraint stops it writing one twice."""

import asyncio
import logging
import os
import time
from datetime import timedelta

from sqlalchemy import text

from haspassed import SecondHasPassed, Subscriber

log = logging.getLogger("chaos")
ledger = Subscriber("ledger", zone="UTC", store=os.environ["CHAOS_STORE"])

INSERT = text("INSERT INTO effects (handler, key, instant) VALUES (:handler, :key, :instant)")


def row(handler, instant, key=""):
    return {"handler": handler, "key": key, "instant": int(instant.timestamp())}


def dawdle(instant):
    """How long to stay in the transaction, so that a fault can be aimed at it. Catching up does not wait."""
    if abs(time.time() - instant.timestamp()) > 2:
        return 0
    log.info("in a transaction")
    return 0.15


def after(tick, seconds):
    return tick.end + timedelta(seconds=seconds)


@ledger.on(SecondHasPassed)
async def each_second(tick, db):
    await db.execute(INSERT, row("each_second", tick.end))
    await once.start(str(tick.sequence), at=after(tick, 3))
    if tick.sequence % 10 == 0:
        await batch.start_many([f"{tick.sequence}-{n}" for n in range(25)], at=after(tick, 4), db=db)
    await asyncio.sleep(dawdle(tick.end))


@ledger.every(3, SecondHasPassed)
def every_third(tick, db):
    db.execute(INSERT, row("every_third", tick.end))
    db.commit()  # must not part the row from the progress
    time.sleep(dawdle(tick.end))


@ledger.schedule("*/20 * * * * *")
def each_twentieth(tick, db):
    db.execute(INSERT, row("each_twentieth", tick.end))
    instant = int(tick.end.timestamp())
    repeating.start_sync(str(instant), at=after(tick, 2), repeat=timedelta(seconds=2), payload=instant + 10)


@ledger.countdown("once")
def once(due, db):
    db.execute(INSERT, row("once", due.at, due.key))


@ledger.countdown("repeating")
async def repeating(due, db):
    await db.execute(INSERT, row("repeating", due.at, due.key))
    if due.at.timestamp() == due.payload:
        await repeating.cancel(due.key)


@ledger.countdown("batch", batch=10)
async def batch(dues, db):
    await db.execute(INSERT, [row("batch", due.at, due.key) for due in dues])
    await asyncio.sleep(dawdle(dues[0].at))
