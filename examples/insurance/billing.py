"""The billing service: `haspassed subscribe billing:billing`. It learns of policies from events."""

import logging
import os
from datetime import date, datetime

from pydantic import BaseModel
from sqlalchemy import DateTime, create_engine, func, or_, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from haspassed import Event, MonthHasPassed, Subscriber, Tick

log = logging.getLogger("billing")

engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///billing.db"))
billing = Subscriber("billing", zone="Europe/London", store=engine)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"

    id: Mapped[str] = mapped_column(primary_key=True)
    monthly_pence: Mapped[int]
    started: Mapped[datetime] = mapped_column(DateTime(timezone=True))
    ended: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


class Invoice(Base):
    __tablename__ = "invoices"

    id: Mapped[int] = mapped_column(primary_key=True)
    account: Mapped[str]
    month: Mapped[date]
    pence: Mapped[int]


class Started(BaseModel):
    id: str
    monthly_pence: int


Base.metadata.create_all(engine)


@billing.on_event("policy-started", data=Started)
def start_billing(event: Event, db: Session) -> None:
    db.add(Account(id=event.data.id, monthly_pence=event.data.monthly_pence, started=event.time))


@billing.on_event("policy-expired")
def stop_billing(event: Event, db: Session) -> None:
    db.get_one(Account, event.data["id"]).ended = event.time


# After downtime every missed month is still invoiced, once, and only when its policies have expired.
@billing.on(MonthHasPassed, after="policies")
def close_the_month(tick: MonthHasPassed, db: Session) -> None:
    # It goes by dates, since later events can be handled before a close that has failed is tried again.
    was_open = (Account.started < tick.end) & or_(Account.ended.is_(None), Account.ended >= tick.end)
    for account in db.scalars(select(Account).where(was_open).order_by(Account.id)).all():
        db.add(Invoice(account=account.id, month=tick.date, pence=account.monthly_pence))


# After downtime only the latest report is worth reading.
@billing.schedule("0 9 * * mon-fri", missed="latest")
def report(tick: Tick, db: Session) -> None:
    pence = db.scalar(select(func.sum(Invoice.pence))) or 0
    log.info("report of %s: %d pence invoiced", tick.end.date(), pence)
