"""`publish` and `on_event`, under the fake clock in process."""

from contextvars import Context
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, Subscriber
from haspassed.events.domain import decode_event, encode_event
from haspassed.operations import Operator
from haspassed.testing import FakeClock, HandlerFailed

START = "2027-03-25T15:00:00Z"


@pytest.fixture
def policies():
    return Subscriber("policies", zone="UTC")


@pytest.fixture
def billing():
    return Subscriber("billing", zone="UTC")


def heard_by(subscriber, *types):
    heard = []
    for each in types:
        subscriber.on_event(each, name=f"on {each}")(heard.append)
    return heard


def read(subscriber, query):
    return subscriber._access.store.read(subscriber.name, query)


async def test_an_event_runs_at_its_instant_after_the_ticks_and_keys(policies, billing, store_url):
    log = []

    @policies.countdown("expiry")
    async def expire(due):
        await policies.publish("policy-expired", {"id": due.key})

    @billing.on_event("policy-expired")
    async def stop(event):
        log.append((event, await billing.now()))

    billing.on(DayHasPassed, name="day")(lambda tick: log.append("tick"))
    charge = billing.countdown("charge")(lambda due: log.append("key"))
    async with FakeClock(policies, billing, start=START, store=store_url) as clock:
        await expire.start("p1", days=1)
        await charge.start("p1", days=1)
        await clock.advance(days=2)
    (event,), midnight = clock.published, datetime(2027, 3, 26, tzinfo=UTC)
    assert log == ["tick", "key", (event, midnight), "tick"]
    assert (event.type, event.source, event.time) == ("policy-expired", "policies", midnight)
    assert event.data == {"id": "p1"}


async def test_order_holds_across_types_and_batches(policies, billing, store_url):
    heard = heard_by(billing, "even", "odd")
    count = 450 if store_url == "memory://" else 12

    @policies.on(DayHasPassed)
    def burst(tick):
        for number in range(3, count):
            policies.publish_sync(["even", "odd"][number % 2], number)

    async with FakeClock(policies, billing, start=START, store=store_url) as clock:
        for number in range(3):
            await policies.publish(["even", "odd"][number % 2], number)
        await clock.advance(days=1)
    assert [event.data for event in heard] == list(range(count))


async def test_only_a_committed_event_is_seen(policies, billing, engine):
    heard, broken = heard_by(billing, "sold"), True

    @policies.on(DayHasPassed)
    def sell(tick, db):
        policies.publish_sync("sold", "by the handler")
        if broken:
            raise RuntimeError("no")

    async with FakeClock(policies, billing, start=START, store=engine) as clock:
        with Session(engine) as db:
            policies.publish_sync("sold", "rolled back", db=db)
            db.rollback()
            policies.publish_sync("sold", "committed", db=db)
            db.commit()
        with pytest.raises(HandlerFailed):
            await clock.advance(days=1)
        broken = False
        await clock.advance()
    assert [event.data for event in heard] == ["committed", "by the handler"]


async def test_a_cancel_or_a_start_that_wins_drops_the_handlers_events(policies, billing, store_url):
    heard = heard_by(billing, "expired")

    @policies.countdown("expiry")
    def expire(due):
        policies.publish_sync("expired", due.key)
        elsewhere = Context()
        if due.key == "cancelled":
            elsewhere.run(expire.cancel_sync, due.key)
        elif due.key == "restarted":
            elsewhere.run(expire.start_sync, due.key, days=30)

    async with FakeClock(policies, billing, start=START, store=store_url) as clock:
        await expire.start_many(["cancelled", "left alone", "restarted"], days=1)
        await clock.advance(days=2)
    assert [event.data for event in heard] == ["left alone"]


async def test_a_failed_event_holds_back_only_its_subject_and_can_be_skipped(policies, billing, engine):
    others, bad = heard_by(billing, "sold"), {1, 2}

    @billing.on_event("sold")
    def book(event, db):
        db.execute(text("INSERT INTO books VALUES (:line)"), {"line": str(event.data)})
        if event.data in bad:
            raise RuntimeError(f"cannot book {event.data}")

    async with FakeClock(policies, billing, start=START, store=engine) as clock:
        for number in range(4):
            await policies.publish("sold", number, subject=f"order-{number}")
        await policies.publish("sold", 4, subject="order-1")
        with pytest.raises(HandlerFailed, match=r"(?s)billing: 'book' failed .*2027-03-25T15.*cannot book"):
            await clock.advance(days=1)
        bad.remove(2)
        with pytest.raises(HandlerFailed, match="cannot book 1"):
            await clock.advance(days=1)
        await Operator(billing).skip("book", await Operator(billing).failed("book"))
        await clock.advance(days=1)
    with engine.connect() as connection:
        assert connection.scalars(text("SELECT line FROM books")).all() == ["0", "3", "2", "4"]
    assert [event.data for event in others] == [0, 1, 2, 3, 4]


async def test_data_comes_back_as_its_model_and_a_misfit_fails_alone(policies, billing):
    class Price(BaseModel):
        amount: Decimal
        at: datetime

    heard, price = [], Price(amount=Decimal("1.10"), at=datetime(2027, 1, 1, tzinfo=UTC))
    billing.on_event("priced", data=Price, name="priced")(heard.append)
    async with FakeClock(policies, billing, start=START) as clock:
        await policies.publish("priced", {"amount": "free"}, subject="a")
        await policies.publish(" priced ", price)
        with pytest.raises(HandlerFailed, match="amount"):
            await clock.advance()
    assert [event.data for event in heard] == [price]


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("policy.*", None, "not a usable name"),
        ("", None, "not a usable name"),
        (5, None, "type is text"),
        ("sold", object(), "must be JSON"),
        ("sold", float("nan"), "must be JSON"),
        ("sold", "\ud800", "must be JSON"),
        ("sold", "x" * 70_000, "limit is 65536"),
    ],
    ids=lambda value: ascii(value)[:12],
)
async def test_a_bad_event_is_refused_at_once(policies, kind, data, message):
    async with FakeClock(policies, start=START) as clock:
        with pytest.raises((TypeError, ValueError), match=message):
            await policies.publish(kind, data)
        await clock.advance()
    assert clock.published == []


async def test_its_rows_are_nobodys_keys_and_are_pruned(policies, billing, store_url):
    heard, data = heard_by(billing, "sold"), {"text": "\0 'é\U0001f600\n"}
    async with FakeClock(policies, billing, start=START, store=store_url) as clock:
        await policies.publish("sold", data)
        await policies.publish("nobody-handles-this")
        assert (await Operator(policies).overview())["undeclared"] == []
        await clock.advance(days=30, seconds=-1)
        assert (await Operator(billing).overview())["undeclared"] == []
        key = [decode_event(encode_event(clock.published[0], simulated=True, cause=None).body).key]
        assert await read(policies, lambda tx: (tx.outbox(9), tx.count_set_aside(9))) == ([], 0)
        assert await read(billing, lambda tx: (tx.names(), tx.received(key))) == ([], {*key})
        await clock.advance(minutes=1)
        assert await read(billing, lambda tx: tx.received(key)) == set()
    assert [event.data for event in heard] == [data]


@pytest.mark.parametrize("answers", [1, 2])
async def test_services_that_answer_each_other_without_end_are_named(policies, billing, answers):
    for subscriber, hears, says in (policies, "ping", "pong"), (billing, "pong", "ping"):

        @subscriber.on_event(hears)
        async def answer(event, subscriber=subscriber, says=says):
            for _ in range(answers):
                await subscriber.publish(says)

    async with FakeClock(policies, billing, Subscriber("bystander", zone="UTC"), start=START) as clock:
        await billing.publish("ping")
        with pytest.raises(
            HandlerFailed, match="events of billing and policies answer each other without end"
        ):
            await clock.advance(days=1)
        assert clock.now == datetime.fromisoformat(START)


async def test_so_are_those_whose_chain_passes_through_a_countdown(policies, billing):
    @policies.countdown("again")
    async def again(due):
        await policies.publish("ping")

    @billing.on_event("ping")
    async def answer(event):
        await billing.publish("pong")

    @policies.on_event("pong")
    async def restart(event):
        await again.start("key", at=event.time)

    async with FakeClock(policies, billing, start=START) as clock:
        await policies.publish("ping")
        with pytest.raises(
            HandlerFailed, match="events of billing and policies answer each other without end"
        ):
            await clock.advance(days=1)


async def test_a_subscriber_that_answers_itself_is_named_and_many_short_chains_are_not(policies):
    @policies.on_event("page")
    async def page(event):
        if event.data:
            await policies.publish("page", event.data - 1)

    async with FakeClock(policies, start=START) as clock:
        for depth in [200] + [3] * 300:
            await policies.publish("page", depth)
        await clock.advance(days=1)
        assert len(clock.published) == 201 + 4 * 300
        await policies.publish("page", -1)
        with pytest.raises(HandlerFailed, match="events of policies answer"):
            await clock.advance(days=1)


async def test_an_event_from_the_future_moves_no_simulated_time():
    early, billing, seen = Subscriber("early", zone="UTC"), Subscriber("billing", zone="UTC"), []
    billing.on(DayHasPassed, name="close")(seen.append)
    billing.on_event("sold", name="book")(lambda event: seen.append(event.data))
    async with FakeClock(early, billing, start=START) as clock:
        await early._access.store.write("early", lambda tx: tx.reach(int(clock.now.timestamp()) + 10**7))
        await early.publish("sold", 7)
        await clock.advance(seconds=1)
    assert seen == [7]


async def test_an_old_event_that_keeps_coming_is_handled_once_and_counts_from_its_time():
    billing, dues = Subscriber("billing", zone="UTC"), []
    remind = billing.countdown("remind")(print)
    billing.on_event("sold", name="book")(lambda event: dues.append(remind.start_sync("k", days=5)))
    body = b'{"specversion": "1.0", "id": "1", "source": "s", "type": "sold", "time": "2020-01-01T00:00:00Z"}'
    async with FakeClock(billing, start="2027-03-01T12:00Z") as clock:
        for _ in range(3):
            await clock._stepper.link._carrier.inboxes[0].take([body, body])
            await clock.advance(days=20)
    assert [f"{each:%F}" for each in dues] == ["2020-01-06"]
