import asyncio
from datetime import UTC, datetime
from itertools import count

import pytest
from sqlalchemy import create_engine, text

from haspassed import DayHasPassed, Later, MonthHasPassed, Retry, Subscriber
from haspassed.testing import (
    FakeClock,
    Faults,
    HandlerFailed,
    OutcomeChanged,
    awkward_starts,
    rehearse,
    rehearse_sync,
)
from haspassed.testing.rehearsal.troubles import Call, CalmDay, LateEvents, Mishap, Outage, plans
from tests.testing.faulty import SERVICES, START, rehearse_service

REMEDIES = {
    "no_idempotency_key": "due.idempotency_key",
    "the_hosts_time": "datetime.now()",
    "no_subject": "subject=",
    "a_close_that_overtakes_a_failed_renewal": "after=",
    "a_deadline_that_overtakes_its_answer": "after=",
}


@pytest.mark.parametrize("name", SERVICES)
def test_it_finds_each_fault_and_does_not_accuse_its_repair(name):
    with pytest.raises(OutcomeChanged, match="the outcome changes with") as raised:
        rehearse_service(name, repaired=False)
    assert REMEDIES.get(name, "remedy") in " ".join(str(raised.value).split())
    assert 1 <= str(raised.value).split("\n\n")[0].count("\n  - ") <= 2
    assert rehearse_service(name, repaired=True, runs=12)


def test_the_message_is_a_short_story():
    billing, charges = Subscriber("billing", zone="UTC"), []
    renew = billing.countdown("renewal")(lambda due: charges.append(due.key))

    def story(clock):
        charges.clear()
        renew.start_sync("c1", days=1)
        clock.advance_sync(days=2)
        return charges

    with pytest.raises(OutcomeChanged) as raised:
        rehearse_sync(story, billing, start=START, seed=7)
    troubles, outcomes, parting, remedy, seed = str(raised.value).split("\n\n")
    assert troubles == (
        "the outcome changes with this trouble:\n"
        "  - billing/renewal for 'c1', due at 2028-01-06T00:00:00Z, crashed after its handler had returned "
        "and before its commit, so it ran again"
    )
    assert outcomes == "Calm outcome:\n  ['c1']\nTroubled outcome:\n  ['c1', 'c1']"
    assert parting.splitlines()[1:] == [
        "  calm:     2028-01-06T00:00:00Z billing/renewal 'c1'",
        "  troubled: 2028-01-06T00:00:00Z billing/renewal 'c1': crashed before its commit",
        "            2028-01-06T00:00:00Z billing/renewal 'c1', attempt 2",
    ]
    assert "idempotency_key" in remedy
    assert seed.endswith("of seed=7.")


def test_a_seed_gives_these_troubles_on_any_machine():
    calls = [Call("a", "h", due, 1) for due in (10, 20, 30, 40)]
    drawn = list(plans(CalmDay(("a", "b"), 0, 50, calls, frozenset(), ("a",)), 3, 6))
    assert drawn[5] == [
        Outage(("b",), 0, 50),
        Mishap("failure", Call("a", "h", 40, 1)),
        Mishap("failure", Call("a", "h", 30, 1)),
        Mishap("failure", Call("a", "h", 20, 1)),
        LateEvents("a"),
    ]
    assert drawn != list(plans(CalmDay(("a", "b"), 0, 50, calls, frozenset(), ("a",)), 4, 6))


async def test_each_run_has_a_fresh_store_and_the_story_resets_its_own_tables(sql_url):
    bank, engine = Subscriber("bank", zone="UTC"), create_engine(sql_url.replace("ql:", "ql+psycopg:"))

    @bank.countdown("interest", timeout=5)
    async def add_interest(due, db):
        await db.execute(text("INSERT INTO books VALUES (:line)"), {"line": f"{due.key} {due.at:%d %b}"})

    async def story(clock):
        with engine.begin() as db:
            db.execute(text("DROP TABLE IF EXISTS books"))
            db.execute(text("CREATE TABLE books (line text)"))
        assert await bank.pending() == []
        await add_interest.start("a", months=1, repeat=1)
        await clock.advance(months=2)
        with engine.connect() as db:
            return sorted(db.scalars(text("SELECT line FROM books")))

    assert await rehearse(story, bank, start=START, store=sql_url, runs=6) == ["a 05 Feb", "a 05 Mar"]
    async with FakeClock(bank, start=START, store=sql_url):
        await add_interest.start("kept", days=1)
    with pytest.raises(ValueError, match="the store has rows of 'bank'"):
        await rehearse(story, bank, start=START, store=sql_url)
    async with FakeClock(bank, store=sql_url):
        assert [each.key for each in await bank.pending()] == ["kept"]
    engine.dispose()


def test_a_retry_does_not_expect_a_rehearsed_failure_and_a_batch_loses_no_key():
    shop, done = Subscriber("shop", zone="UTC"), set()

    @shop.countdown("lapse", batch=3, concurrency=2, retry=Retry(["30d"], on=Exception))
    def lapse(dues):
        done.update(due.key for due in dues)

    def story(clock):
        done.clear()
        lapse.start_many_sync([*"abcdefg"], days=1)
        clock.advance_sync(days=2)
        return done, clock.failures

    assert rehearse_sync(story, shop, start=START) == ({*"abcdefg"}, [])


@pytest.mark.parametrize("faults", [None, Faults(double=0.2)])
def test_work_that_an_outage_has_only_put_off_is_not_accused(faults):
    billing, done = Subscriber("billing", zone="UTC"), set()
    dunning = Retry(["6h", "12h"], on=ZeroDivisionError, then=lambda due: done.add("closed"))
    charge = billing.countdown("charge", retry=dunning)(lambda due: 1 / 0)
    mail = billing.countdown("mail", during="08:00-21:00")(lambda due: done.add("mailed"))

    def story(clock):
        done.clear()
        charge.start_sync("c1", days=1)
        mail.start_sync("c2", days=1, time="10:00")
        clock.advance_to_sync("2028-01-08T00:00:00Z")
        return done

    runs = 3 if faults else 30
    assert rehearse_sync(story, billing, start=START, faults=faults, runs=runs) == {"closed", "mailed"}


def test_a_handler_that_cannot_run_twice_is_found_by_its_error():
    shop, orders = Subscriber("shop", zone="UTC"), {}
    lapse = shop.countdown("lapse")(lambda due: orders.pop(due.key))

    def story(clock):
        orders["o1"] = "open"
        lapse.start_sync("o1", days=1)
        clock.advance_sync(days=2)
        return orders

    with pytest.raises(OutcomeChanged, match="the story raised HandlerFailed") as raised:
        rehearse_sync(story, shop, start=START)
    assert isinstance(raised.value.__cause__.__cause__, KeyError)


def test_a_story_that_cannot_be_rehearsed_is_told_why():
    shop, numbers = Subscriber("shop", zone="UTC"), count()
    fail = shop.countdown("fail")(lambda due: 1 / 0)

    async def awaited(clock):
        return 1

    def failing(clock):
        fail.start_sync("k", days=1)
        clock.advance_sync(days=1)

    for story, options, error, words in [
        (lambda clock: next(numbers), {}, OutcomeChanged, "two calm runs"),
        (lambda clock: None, {}, TypeError, "returns None"),
        (lambda clock: iter([]), {}, TypeError, "an iterator"),
        (lambda clock: {}.values(), {}, TypeError, "a view of a dict"),
        (lambda clock: [object()], {}, TypeError, "not equal to a copy"),
        (awaited, {}, TypeError, "use await rehearse"),
        (failing, {}, HandlerFailed, "ZeroDivisionError"),
        (repr, {"runs": 0}, ValueError, "runs"),
        (repr, {"broker": "amqp://localhost"}, TypeError, "subscribers of this process"),
    ]:
        with pytest.raises(error, match=words):
            rehearse_sync(story, shop, **options)
    with pytest.raises(TypeError, match="use rehearse_sync"):
        asyncio.run(rehearse(lambda clock: 1, shop))


def test_awkward_starts():
    assert [each.isoformat() for each in awkward_starts("europe/london", 2028)] == [
        "2028-01-31T23:59:00+00:00",
        "2028-02-28T23:59:00+00:00",
        "2028-02-29T23:59:00+00:00",
        "2028-03-26T00:59:00+00:00",
        "2028-04-30T23:59:00+01:00",
        "2028-10-29T01:59:00+01:00",
        "2028-12-31T23:59:00+00:00",
    ]
    assert len(awkward_starts("UTC", 2027)) == 4
    with pytest.raises(ValueError, match="1901 to 2198"):
        awkward_starts("UTC", 28)


async def test_months_and_years_are_on_the_local_calendar():
    async with FakeClock(Subscriber("shop", zone="Europe/London"), start="2028-01-31T09:00:00Z") as clock:
        await clock.advance(months=1)
        assert clock.now == datetime(2028, 2, 29, 9, tzinfo=UTC)
        await clock.advance(years=1, months=2, hours=1)
        assert clock.now == datetime(2029, 4, 29, 9, tzinfo=UTC)  # 10:00 in summer time
        with pytest.raises((TypeError, ValueError), match="months"):
            await clock.advance(months=1.5)


async def test_only_the_chosen_handlers_run_and_the_history_shows_them():
    desk = Subscriber("desk", zone="UTC")
    desk.schedule("*/30 * * * * *", name="poll")(lambda tick: 1 / 0)
    sla = desk.countdown("sla")(lambda due: None)

    @desk.on(MonthHasPassed)
    def close(tick):
        pass

    async with FakeClock(desk, start=START, only=[sla, close]) as clock:
        await sla.start("t1", days=1)
        await clock.advance(months=1)
    assert list(map(str, clock.history)) == [
        "2028-01-06T00:00:00Z desk/sla 't1'",
        "2028-02-01T00:00:00Z desk/close",
    ]
    with pytest.raises(ValueError, match="did you mean 'close'"):
        await FakeClock(desk, only="clsoe").__aenter__()


async def test_in_an_outage_of_one_service_the_others_go_on():
    shop, bank, log = Subscriber("shop", zone="UTC"), Subscriber("bank", zone="UTC"), []
    for each in shop, bank:

        @each.on(DayHasPassed, name="day")
        async def day(tick, each=each):
            log.append(f"{each.name} {tick.end.day} on {(await each.now(actual=True)).day}")

    async with FakeClock(shop, bank, start=START) as clock:
        await clock.outage(days=2, only=[shop])
        with pytest.raises(ValueError, match="did you mean 'shop'"):
            await clock.outage(days=1, only="shpo")
    assert log == ["bank 6 on 6", "bank 7 on 7", "shop 6 on 7", "shop 7 on 7"]


def test_a_close_waits_for_work_that_later_has_moved_behind_it():
    billing, renewed, books = Subscriber("billing", zone="UTC"), set(), {}

    @billing.countdown("renewal", concurrency=2)
    def renew(due):
        if billing.now_sync(actual=True).month == 1:
            raise Later(days=2)
        renewed.add(due.key)

    billing.on(MonthHasPassed, name="close", after=renew)(
        lambda tick: books.setdefault(tick.id, len(renewed))
    )

    def story(clock):
        renewed.clear(), books.clear()
        renew.start_many_sync(["a", "b"], at="2028-01-31T12:00:00Z")
        clock.advance_sync(months=2)
        return books["simulated/month/UTC/2028-02-01T00:00:00Z"]

    assert rehearse_sync(story, billing, start=START) == 2


def test_pytest_shows_the_end_of_the_history_under_a_failed_test(pytester):
    pytester.makepyfile("""
        from haspassed import DayHasPassed, Subscriber
        from haspassed.testing import FakeClock

        def test_fails():
            shop = Subscriber("shop", zone="UTC")
            shop.on(DayHasPassed, name="day")(print)
            with FakeClock(shop, start="2028-01-01T00:00Z") as clock:
                clock.advance_sync(days=25)
            assert False

        def test_with_no_clock():
            assert False
    """)
    result = pytester.runpytest_subprocess("-p", "no:django", "-p", "no:xdist")
    result.stdout.fnmatch_lines(
        ["*haspassed history*", "... 5 earlier runs", "2028-01-07T00:00:00Z shop/day"]
    )
    assert result.stdout.str().count("haspassed history") == 1
