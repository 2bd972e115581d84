"""Small services with one ordinary fault each. Each function gives a story and its subscribers."""

from datetime import datetime
from uuid import uuid4

from sqlalchemy import create_engine, text

from haspassed import DayHasPassed, MonthHasPassed, Subscriber
from haspassed.testing import rehearse_sync

START = "2028-01-05T12:00:00Z"
CUSTOMERS = [f"c{number}" for number in range(1, 7)]
SERVICES = {}


def service(make):
    SERVICES[make.__name__] = make
    return make


def rehearse_service(name, *, repaired, **options):
    story, *subscribers = SERVICES[name](repaired)
    patch_time = name == "the_hosts_time"
    return rehearse_sync(story, *subscribers, start=START, patch_time=patch_time, **options)


def subscriber(name):
    return Subscriber(name, zone="Europe/London")


def story_of(state, begin, outcome=None, days=60):
    def story(clock):
        state.clear()
        for number, customer in enumerate(CUSTOMERS, 1):
            begin(customer, number)
        clock.advance_sync(days=days)
        return outcome() if outcome else state

    return story


def charging(key_of):
    billing, charges = subscriber("billing"), {}

    @billing.countdown("renewal")
    async def renew(due):
        charges.setdefault(key_of(due) or len(charges), (due.key, due.at))

    def begin(customer, number):
        renew.start_sync(customer, days=4 * number, repeat=30)

    return story_of(charges, begin, lambda: sorted(charges.values())), billing


@service
def no_idempotency_key(repaired):
    return charging(lambda due: due.idempotency_key if repaired else None)


@service
def a_key_with_the_attempt(repaired):
    return charging(lambda due: due.idempotency_key if repaired else f"{due.id}/{due.attempt}")


@service
def a_random_key(repaired):
    return charging(lambda due: due.idempotency_key if repaired else uuid4())


@service
def a_count_in_memory(repaired):
    bank, count = subscriber("bank"), []

    @bank.on(MonthHasPassed)
    def add_interest(tick, db):
        db.execute(text("INSERT INTO months VALUES (1)")) if repaired else count.append(1)

    def story(clock):
        count.clear()
        engine = create_engine(clock.store)
        with engine.begin() as db:
            db.execute(text("CREATE TABLE months (one integer)"))
        clock.advance_sync(months=3)
        with engine.connect() as db:
            months = db.scalar(text("SELECT count(*) FROM months")) + len(count)
        engine.dispose()
        return months

    return story, bank


def stamping(date_of):
    policies, expired = subscriber("policies"), {}

    @policies.countdown("expiry")
    def expire(due):
        expired[due.key] = date_of(policies, due)

    return story_of(expired, lambda customer, number: expire.start_sync(customer, days=5 * number)), policies


@service
def the_hosts_time(repaired):
    return stamping(lambda policies, due: (due.at if repaired else datetime.now()).date())


@service
def the_actual_time(repaired):
    return stamping(lambda policies, due: policies.now_sync(actual=not repaired).date())


@service
def only_the_latest_tick(repaired):
    depot, fees = subscriber("depot"), set()

    @depot.on(DayHasPassed, missed="all" if repaired else "latest")
    async def charge_storage(tick):
        fees.add(tick.date)

    return story_of(fees, lambda *_: None, days=10), depot


@service
def a_mail_for_an_event_with_no_key(repaired):
    shop, post, mails = subscriber("shop"), subscriber("post"), {}

    @shop.countdown("trial")
    async def end_trial(due):
        await shop.publish("trial-ended", due.key)

    @post.on_event("trial-ended")
    async def write(event):
        mails.setdefault(event.idempotency_key if repaired else len(mails), event.data)

    def begin(customer, number):
        end_trial.start_sync(customer, days=number)

    return story_of(mails, begin, lambda: sorted(mails.values())), shop, post


@service
def no_subject(repaired):
    billing, charges = subscriber("billing"), set()

    @billing.on_event("cancelled")
    async def cancel(event):
        await renew.cancel(event.data)

    @billing.countdown("renewal")
    async def renew(due):
        charges.add((due.key, due.at))

    def story(clock):
        charges.clear()
        for number, customer in enumerate(CUSTOMERS, 1):
            renew.start_sync(customer, days=4 * number, repeat=30)
        clock.advance_sync(days=10)
        billing.publish_sync("cancelled", "c4", subject="c4" if repaired else None)
        clock.advance_sync(days=50)
        return charges

    return story, billing


@service
def two_keys_for_one_order(repaired):
    shop, states = subscriber("shop"), {}

    @shop.countdown("reminder")
    async def remind(due):
        states[due.payload] = "reminded"

    @shop.countdown("lapse")
    async def lapse(due):
        states[due.payload] = "lapsed"

    def begin(customer, number):
        remind.start_sync(customer if repaired else f"remind-{customer}", days=number, payload=customer)
        lapse.start_sync(customer, days=number + 3, payload=customer)

    return story_of(states, begin), shop


def closing(repaired, concurrency):
    billing, renewed, books = subscriber("billing"), set(), {}

    @billing.countdown("renewal", concurrency=concurrency)
    async def renew(due):
        renewed.add((due.key, due.at))

    @billing.on(MonthHasPassed, after=[renew] if repaired else [])
    async def close(tick):
        books.setdefault(tick.id, sum(tick.start <= at < tick.end for _, at in renewed))

    def begin(customer, number):
        renewed.clear()
        renew.start_sync(customer, days=4 * number, repeat=30)

    return story_of(books, begin), billing


@service
def a_close_that_overtakes_concurrent_renewals(repaired):
    return closing(repaired, concurrency=5)


@service
def a_close_that_overtakes_a_failed_renewal(repaired):
    return closing(repaired, concurrency=None)


@service
def a_close_that_overtakes_another_service(repaired):
    policies, billing, ended, invoices = subscriber("policies"), subscriber("billing"), {}, {}

    @policies.countdown("expiry")
    async def expire(due):
        await policies.publish("expired", due.key)

    @billing.on_event("expired")
    async def stop_billing(event):
        ended[event.data] = event.time

    @billing.on(MonthHasPassed, after="policies" if repaired else ())
    async def close(tick):
        invoices.setdefault(tick.id, [each for each in CUSTOMERS if ended.get(each, tick.end) >= tick.end])

    def begin(customer, number):
        ended.clear()
        expire.start_sync(customer, days=8 * number)

    return story_of(invoices, begin), policies, billing


@service
def a_deadline_that_overtakes_its_answer(repaired):
    """The two services publish to each other."""
    shop, bank, lapsed = subscriber("shop"), subscriber("bank"), set()

    @shop.countdown("lapse", after=bank if repaired else ())
    async def lapse(due):
        lapsed.add(due.key)

    @shop.on_event("paid")
    async def keep(event):
        await lapse.cancel(event.subject)

    @bank.on_event("ordered")
    async def debit(event):
        await clear.start(event.subject, days=event.data)

    @bank.countdown("clearing")
    async def clear(due):
        await bank.publish("paid")

    def begin(customer, number):
        shop.publish_sync("ordered", 2 * number, subject=customer)
        lapse.start_sync(customer, days=7)

    return story_of(lapsed, begin, days=20), shop, bank
