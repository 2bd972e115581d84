"""Subscription billing: `haspassed subscribe subscriptions:billing`."""

import os
from decimal import Decimal

import holidays
from pydantic import BaseModel
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from haspassed import Due, Later, Retry, Subscriber

engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///subscriptions.db"))
billing = Subscriber("subscriptions", zone="Europe/London", store=engine)
uk = billing.calendar("uk", holidays=holidays.country_holidays("GB", subdiv="ENG"))


class Base(DeclarativeBase):
    pass


class Letter(Base):
    """What a customer has been told."""

    __tablename__ = "letters"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    sent: Mapped[str]
    text: Mapped[str]


Base.metadata.create_all(engine)


class Plan(BaseModel):
    customer: str
    zone: str
    price: Decimal
    months: int = 1
    by_invoice: bool = False


class Declined(Exception):
    pass


class TooManyRequests(Exception):
    """The provider's 429, with its Retry-After."""

    retry_after = 30


class Cards:
    """Stands in for a payment provider. Asked again with an idempotency key, it repeats its first answer."""

    def __init__(self) -> None:
        self.expired: set[str] = set()
        self.charged: dict[str, Decimal] = {}
        self.declined: set[str] = set()
        self.busy_for = 0  # requests

    def charge(self, customer: str, amount: Decimal, idempotency_key: str) -> None:
        if self.busy_for:
            self.busy_for -= 1
            raise TooManyRequests
        if idempotency_key in self.charged:
            return
        if idempotency_key in self.declined or customer in self.expired:
            self.declined.add(idempotency_key)
            raise Declined("the card has expired")
        self.charged[idempotency_key] = amount


cards = Cards()


def tell(db: Session, customer: str, text: str) -> None:
    db.add(Letter(customer=customer, sent=billing.now_sync(actual=True).isoformat(), text=text))


# What happens when a time comes. Every key is in its customer's group.


@billing.countdown("reminder", during="08:00-21:00")
def remind(due: Due, db: Session) -> None:
    tell(db, due.key, f"your trial ends in {trial.remaining_sync(due.key)} days")


@billing.countdown("trial", payload_type=Plan)
def trial(due: Due[Plan], db: Session) -> None:
    plan = due.payload
    renew.start_sync(
        due.key, months=plan.months, repeat=plan.months, zone=plan.zone, payload=plan, group=due.key
    )
    bill(due, db)


@billing.countdown("renewal", payload_type=Plan)
def renew(due: Due[Plan], db: Session) -> None:
    bill(due, db)


@billing.countdown("instalment", payload_type=Plan)
def instalment(due: Due[Plan], db: Session) -> None:
    tell(db, due.key, f"this is instalment {due.number}{'' if due.next_at else ', the last'}")
    bill(due, db)


def bill(due: Due[Plan], db: Session) -> None:
    """Each bill is a key of its own, so one that is unpaid does not hold the next renewal back."""
    plan = due.payload
    if plan.by_invoice:
        overdue.start_sync(due.id, business_days=10, calendar=uk, time="17:00", payload=plan, group=due.key)
        tell(db, due.key, f"please pay {plan.price} within 10 business days")
    else:
        charge.start_sync(due.id, at=billing.now_sync(), payload=plan, group=due.key)


def record_decline(due: Due[Plan], db: Session) -> None:
    tell(db, due.payload.customer, "your card was declined")


def close_unpaid(due: Due[Plan], db: Session) -> None:
    billing.cancel_sync(group=due.payload.customer)
    tell(db, due.payload.customer, "your account is closed, as we could not charge your card")


DUNNING = Retry(after=["1d", "3d", "7d"], on=Declined, each=record_decline, then=close_unpaid)


@billing.countdown("charge", payload_type=Plan, retry=DUNNING, concurrency=10, rate="25/s")
def charge(due: Due[Plan], db: Session) -> None:
    plan = due.payload
    try:
        cards.charge(plan.customer, plan.price, idempotency_key=due.idempotency_key)
    except TooManyRequests as busy:
        raise Later(seconds=busy.retry_after) from busy
    tell(db, plan.customer, f"we have charged {plan.price}")


@billing.countdown("overdue", payload_type=Plan)
def overdue(due: Due[Plan], db: Session) -> None:
    tell(db, due.payload.customer, "your invoice is overdue")


# What the web application and support call. Each commits or rolls back with the caller's session.


def sign_up(db: Session, plan: Plan) -> None:
    key = plan.customer
    ends = trial.start_sync(key, days=14, zone=plan.zone, payload=plan, group=key, db=db)
    remind.start_sync(key, days=-3, since=ends, time="09:00", zone=plan.zone, group=key, db=db)


def buy_in_instalments(db: Session, plan: Plan) -> None:
    """Twelve of `plan.price`, of which the first is today."""
    key, today = plan.customer, billing.now_sync()
    instalment.start_sync(
        key, months=0, since=today, repeat=1, times=12, zone=plan.zone, payload=plan, group=key, db=db
    )


def change_plan(db: Session, plan: Plan) -> None:
    """The period that is paid for runs to its end, and the new plan begins there."""
    trial.update_sync(plan.customer, payload=plan, zone=plan.zone, db=db)
    renew.update_sync(plan.customer, payload=plan, zone=plan.zone, repeat=plan.months, db=db)


def extend_trial(db: Session, customer: str, days: int) -> None:
    remind.extend_sync(customer, days=days, db=db)
    trial.extend_sync(customer, days=days, db=db)


def pause_plan(db: Session, customer: str) -> None:
    renew.pause_sync(customer, db=db)


def resume_plan(db: Session, customer: str) -> None:
    renew.resume_sync(customer, db=db)


def cancel_plan(db: Session, customer: str) -> None:
    """It waits for a handler that is running, and then cancels what that has started too."""
    billing.cancel_sync(group=customer, db=db)


def retry_card(db: Session, customer: str) -> None:
    for unpaid in billing.pending_sync(countdown=charge, group=customer, state="failing", db=db):
        charge.fire_sync(unpaid.key, db=db)


def record_payment(db: Session, customer: str) -> None:
    """It settles every invoice that is open."""
    overdue.cancel_sync(group=customer, db=db)
