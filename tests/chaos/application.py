"""A web process's part: `race` restarts and cancels keys just as they fire, and `deadly NAME KEY` starts one.

Each call is followed by a row in its own transaction, so the table says which calls committed, and when.
Each transaction also publishes an event, and some are rolled back.
"""

import asyncio
import os
import random
import sys
import time
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.chaos.app import announce, deadly, raced

INSERT = text("INSERT INTO effects (handler, key, instant, verb) VALUES (:name, :key, :instant, :verb)")


async def call(engine, name, key, verb, instant=0, *, commit=True, hold=0):
    """Until it is known to have ended as it should. After a lost answer the table is asked."""
    countdown, row = raced[name], {"name": name, "key": key, "instant": instant, "verb": verb}
    known = text("SELECT 1 FROM effects WHERE key = :key AND verb = :verb AND instant = :instant")
    while True:
        try:
            async with engine.connect() as db:
                await db.execute(text("SELECT pg_advisory_xact_lock(1, hashtext(:key))"), row)
                if await db.scalar(known, row):
                    return None
                if verb == "cancel":
                    await countdown.cancel(key, db=db)
                else:
                    repeat = timedelta(seconds=1) if verb == "repeat" else None
                    await countdown.start(key, at=datetime.fromtimestamp(instant, UTC), repeat=repeat, db=db)
                await db.execute(INSERT, row)
                await announce(db)
                await asyncio.sleep(hold)
                return await (db.commit() if commit else db.rollback())
        except (exc.DBAPIError, TimeoutError) as error:
            print(f"{verb} {key}: {str(error).splitlines()[0]}", file=sys.stderr)
            await asyncio.sleep(0.5)


async def race(engine, name):
    while True:
        await asyncio.sleep(random.uniform(0, 2))
        key, due = f"r{uuid4().hex[:8]}", int(time.time()) + 2
        repeats = random.random() < 0.4
        await call(engine, name, key, "repeat" if repeats else "start", due)
        await asyncio.sleep(due + repeats * random.randrange(2) + random.uniform(-0.05, 0.6) - time.time())
        hold = random.choices([0, 0.3, 3], [16, 3, 1])[0]
        if random.random() < 0.2:
            await call(engine, name, key, "cancel", commit=False, hold=hold)
            if not repeats:
                continue
        if random.random() < 0.5:
            await call(engine, name, key, "cancel", hold=hold)
        else:
            await call(engine, name, key, "start", max(due, int(time.time())) + 2, hold=hold)


async def race_all():
    url = os.environ["CHAOS_STORE"].replace("postgresql", "postgresql+psycopg", 1)
    engine = create_async_engine(url, connect_args={"prepare_threshold": None})
    await asyncio.gather(*(race(engine, name) for name in raced))


if __name__ == "__main__":
    if sys.argv[1] == "race":
        asyncio.run(race_all())
    else:
        deadly[sys.argv[2]].start_sync(sys.argv[3], at=datetime.now(UTC) + timedelta(seconds=1))
