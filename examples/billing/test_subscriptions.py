from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import subscriptions as service
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session
from subscriptions import Cards, Letter, Plan, billing

from haspassed.testing import rehearse_sync

CHARGED, DECLINED = "we have charged 9.90", "your card was declined"


class Customer:
    """One customer, who signs up on 10 January 2027. All times are on their own wall clock."""

    def __init__(self, clock, engine, begin=service.sign_up, **plan):
        self.clock, self.engine = clock, engine
        self.plan = Plan(customer="c1", price="9.90", **plan)
        self.zone = ZoneInfo(self.plan.zone)
        with Session(engine) as db, db.begin():
            begin(db, self.plan)

    def at(self, time, call=None, **arguments):
        self.clock.advance_to_sync(datetime.fromisoformat(time).replace(tzinfo=self.zone))
        if call:
            with Session(self.engine) as db, db.begin():
                call(db, "c1", **arguments)

    def letters(self):
        with Session(self.engine) as db:
            letters = db.execute(select(Letter.sent, Letter.text).order_by(Letter.id)).all()
        return [
            (f"{datetime.fromisoformat(at).astimezone(self.zone):%d %b %H:%M}", text) for at, text in letters
        ]


@pytest.fixture
def sign_up(fake_clock, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "cards", Cards())
    engine = create_engine(f"sqlite:///{tmp_path}/test.db")
    service.Base.metadata.create_all(engine)
    clock = fake_clock(billing, store=engine, start="2027-01-10T15:00:00Z")
    yield lambda **plan: Customer(clock, engine, **plan)
    engine.dispose()


def test_a_customers_year(sign_up):
    customer = sign_up(zone="America/New_York")
    customer.at("2027-01-15 12:00", service.extend_trial, days=7)

    customer.at("2027-05-20 12:00")
    service.cards.expired.add("c1")
    customer.at("2027-06-02 12:00")
    [unpaid] = billing.pending_sync(group="c1", state="failing")
    assert (unpaid.countdown, unpaid.attempts) == ("charge", 2)
    service.cards.expired.clear()
    customer.at("2027-06-02 12:30", service.retry_card)

    customer.at("2027-08-21 12:00", service.pause_plan)  # with ten days paid for
    customer.at("2027-10-05 12:00", service.resume_plan)
    customer.at("2028-01-10 12:00")

    assert customer.letters() == [
        ("28 Jan 09:00", "your trial ends in 3 days"),
        ("31 Jan 00:00", CHARGED),
        ("28 Feb 00:00", CHARGED),
        ("31 Mar 00:00", CHARGED),
        ("30 Apr 00:00", CHARGED),
        ("31 May 00:00", DECLINED),
        ("01 Jun 00:00", DECLINED),
        ("02 Jun 12:30", CHARGED),
        ("30 Jun 00:00", CHARGED),
        ("31 Jul 00:00", CHARGED),
        ("15 Oct 00:00", CHARGED),
        ("15 Nov 00:00", CHARGED),
        ("15 Dec 00:00", CHARGED),
    ]
    assert len(service.cards.charged) == 10


def test_a_card_that_is_declined_four_times_closes_the_account(sign_up):
    customer = sign_up(zone="Europe/Berlin")
    service.cards.expired.add("c1")
    customer.at("2027-03-01 12:00")
    assert customer.letters() == [
        ("21 Jan 09:00", "your trial ends in 3 days"),
        *((f"{day} 00:00", DECLINED) for day in ("24 Jan", "25 Jan", "28 Jan", "04 Feb")),
        ("04 Feb 00:00", "your account is closed, as we could not charge your card"),
    ]
    assert (len(customer.clock.failures), billing.pending_sync()) == (4, [])


def test_an_invoice_is_overdue_after_ten_business_days(sign_up):
    customer = sign_up(zone="Europe/London", by_invoice=True)
    customer.at("2027-02-01 12:00", service.record_payment)
    customer.at("2027-03-01 12:00", service.record_payment)
    customer.at("2027-04-20 12:00")
    assert customer.letters()[-2:] == [
        ("24 Mar 00:00", "please pay 9.90 within 10 business days"),
        ("09 Apr 17:00", "your invoice is overdue"),  # Easter takes two days
    ]
    assert [text for _, text in customer.letters()].count("your invoice is overdue") == 1


def test_an_outage_loses_no_renewal(sign_up):
    customer = sign_up(zone="Europe/London")
    customer.clock.outage_sync(days=80)
    assert [text for _, text in customer.letters()].count(CHARGED) == 3


def test_a_change_of_plan_begins_where_the_paid_month_ends(sign_up):
    customer = sign_up(zone="Europe/London")
    customer.at("2027-03-10 12:00")
    with Session(customer.engine) as db, db.begin():
        service.change_plan(db, Plan(customer="c1", zone="Europe/London", price="99", months=12))
    customer.at("2028-04-01 12:00")
    annual = ("24 Mar 00:00", "we have charged 99")
    assert customer.letters()[1:] == [("24 Jan 00:00", CHARGED), ("24 Feb 00:00", CHARGED), annual, annual]


def test_twelve_instalments_begin_today_and_then_end(sign_up):
    customer = sign_up(zone="Europe/Berlin", begin=service.buy_in_instalments)
    customer.at("2028-06-01 12:00")
    letters = customer.letters()
    assert letters[:2] == [("10 Jan 16:00", "this is instalment 1"), ("10 Jan 16:00", CHARGED)]
    assert letters[22:] == [("10 Dec 00:00", "this is instalment 12, the last"), ("10 Dec 00:00", CHARGED)]


def test_a_busy_provider_delays_a_charge_and_is_no_decline(sign_up):
    customer = sign_up(zone="Europe/London")
    service.cards.busy_for = 6
    customer.at("2027-01-25 12:00")
    assert (customer.letters()[1:], customer.clock.failures) == ([("24 Jan 00:03", CHARGED)], [])


def test_no_outage_or_crash_changes_who_is_charged(monkeypatch):
    def story(clock):
        monkeypatch.setattr(service, "cards", Cards())
        engine = create_engine(clock.store)  # each run has a database of its own
        service.Base.metadata.create_all(engine)
        customer = Customer(clock, engine, zone="Europe/London")
        customer.at("2027-03-01 12:00", service.cancel_plan)
        customer.at("2027-04-01 12:00")
        charges = [text for _, text in customer.letters() if text == CHARGED]
        engine.dispose()
        return sorted(service.cards.charged), charges

    keys, letters = rehearse_sync(story, billing, start="2027-01-10T15:00:00Z", runs=12)
    assert len(keys) == len(letters) == 2
