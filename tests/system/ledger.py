"""The subscriber that the system tests run in other processes."""

import asyncio
import os
from pathlib import Path

from sqlalchemy import text

from haspassed import DayHasPassed, SecondHasPassed, Subscriber

ledger = Subscriber("ledger", zone="UTC", store=os.environ["STORE"])
INSERT = text("INSERT INTO books (kind, number) VALUES (:kind, :number)")


@ledger.on(SecondHasPassed if os.environ.get("UNIT") == "second" else DayHasPassed)
async def close(tick, db):
    await db.execute(INSERT, {"kind": "tick", "number": tick.sequence})
    await db.commit()
    await confirm.start(str(tick.sequence), at=tick.end)
    print(tick.sequence, flush=True)
    while Path(f"hold-{os.getpid()}").exists():  # so that a test can strike in the middle of a handler
        Path(f"held-{os.getpid()}").touch()
        await asyncio.sleep(0.02)


@ledger.countdown("confirmation")
def confirm(due, db):
    db.execute(INSERT, {"kind": "countdown", "number": int(due.key)})


if __name__ == "__main__":
    ledger.run_sync()
