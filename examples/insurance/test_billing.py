from datetime import UTC, date, datetime

import pytest
from billing import Account, Base, Invoice, billing
from sqlalchemy import select
from sqlalchemy.orm import Session


@pytest.fixture
def clock(engine, fake_clock, caplog):
    caplog.set_level("INFO", logger="billing")
    Base.metadata.create_all(engine)
    with Session(engine) as db, db.begin():
        db.add(Account(id="a1", monthly_pence=1200, started=datetime(2027, 3, 1, tzinfo=UTC)))
    return fake_clock(billing, store=engine, start="2027-03-25T15:00:00Z")


def months_invoiced(engine):
    with Session(engine) as db:
        return db.scalars(select(Invoice.month).order_by(Invoice.id)).all()


def test_a_month_is_invoiced_when_it_ends_in_london(clock, engine):
    clock.advance_to_sync("2027-03-31T23:59:59+01:00")
    assert months_invoiced(engine) == []
    clock.advance_sync(seconds=1)
    assert months_invoiced(engine) == [date(2027, 3, 1)]


def test_there_is_a_report_at_nine_on_weekdays(clock, caplog):
    clock.advance_to_sync("2027-03-29T09:00:00+01:00")
    assert caplog.messages == [f"report of 2027-03-{day}: 0 pence invoiced" for day in (26, 29)]


def test_after_an_outage_every_month_is_invoiced_and_there_is_one_report(clock, engine, caplog):
    clock.outage_sync(days=70)
    assert months_invoiced(engine) == [date(2027, month, 1) for month in (3, 4, 5)]
    assert caplog.messages == ["report of 2027-06-03: 3600 pence invoiced"]
