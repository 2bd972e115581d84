"""A program written against 0.1, which the upgrade tests run on every release. As a script, it sells."""

import os
import signal
import time
from itertools import count
from pathlib import Path

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from haspassed import SecondHasPassed, Subscriber

AGE = os.environ["AGE"]
shop = Subscriber("shop", zone="UTC", store=os.environ["STORE"])


def book(db, kind, what):
    db.execute(
        text("INSERT INTO books VALUES (:kind, :what, :age)"), {"kind": kind, "what": what, "age": AGE}
    )


@shop.on(SecondHasPassed)
async def close(tick, db):
    await db.run_sync(book, "tick", str(tick.sequence))


@shop.countdown("expiry")
def expire(due, db):
    book(db, "expired", due.key)
    mail.start_sync(due.key, at=due.at)


@shop.countdown("mail")
def mail(due):
    time.sleep(0.02)
    with Path("mailed").open("a") as file:
        print(due.key, file=file)


if __name__ == "__main__":
    engine = create_engine(os.environ["STORE"].replace("postgresql:", "postgresql+psycopg:"))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    for number in count():
        with Session(engine) as session, session.begin():
            key = f"{os.getpid()}-{number}"
            expire.start_sync(key, at=shop.now_sync(), db=session)
            book(session, "sold", key)
        print(key, flush=True)
        time.sleep(0.25)
