"""The subscriber that the system tests run in other processes."""

import asyncio
import os
import threading
from pathlib import Path

from sqlalchemy import text

from haspassed import DayHasPassed, SecondHasPassed, Subscriber
from haspassed.stores import transactions
from haspassed.subscriber.worker import heartbeat

heartbeat.INTERVAL = 0.15
transactions.FIRST_ANSWER = float(os.environ.get("FIRST_ANSWER", transactions.FIRST_ANSWER))

ledger = Subscriber("ledger", zone="UTC", store=os.environ["STORE"], grace=float(os.environ.get("GRACE", 5)))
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


@ledger.countdown("deadly")
def die(due):
    os._exit(9)


@ledger.countdown("stuck")
def hang(due):
    Path(f"held-{os.getpid()}").touch()
    threading.Event().wait()


@ledger.countdown("stuck in to_thread")
async def hang_in_a_thread(due):
    Path(f"held-{os.getpid()}").touch()
    await asyncio.to_thread(threading.Event().wait)


if __name__ == "__main__":
    ledger.run_sync()
