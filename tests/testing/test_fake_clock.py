import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Subscriber
from haspassed.events.encoding import encode_tick
from haspassed.events.series import Timeline, choose_series
from haspassed.recurrence import to_seconds
from haspassed.testing import FakeClock, Faults, HandlerFailed

START = "2027-03-25T15:00:00Z"
BEGAN = datetime(2027, 3, 25, 15, tzinfo=UTC)


def insurance():
    policies, log = Subscriber("policies", zone="Europe/London", store="postgresql://nowhere.invalid/x"), []

    @policies.on(DayHasPassed)
    async def day(tick):
        log.append("day")

    @policies.countdown("reminder")
    async def remind(due):
        log.append("reminder sent")

    @policies.countdown("expiry")
    def expire(due):
        log.append("expired")

    def create():
        remind.start_sync("policy-1", days=3)
        expire.start_sync("policy-1", days=5)
        log.append("created")

    return policies, create, log


STORY = ["created", "day", "day", "day", "reminder sent", "day", "day", "expired"]


async def test_a_policy_valid_for_five_days_expires_on_the_fifth():
    policies, create, log = insurance()
    async with FakeClock(policies, start=START) as clock:
        create()
        await clock.tick(DayHasPassed, times=4)
        assert "expired" not in log
        await clock.tick(DayHasPassed)
        assert clock.now == await policies.now() == datetime(2027, 3, 29, 23, tzinfo=UTC)
    assert log == STORY


def test_the_story_in_a_plain_test_twice_over():
    policies, create, log = insurance()
    for _ in range(2):
        with FakeClock(policies, start=START) as clock:
            create()
            clock.tick_sync(DayHasPassed, times=4)
            clock.advance_sync(days=1)
    assert log == STORY * 2


async def test_advance_is_elapsed_time_in_any_spelling():
    async with FakeClock(start="2027-03-27 12:00 +00:00", zone="Europe/London") as clock:
        await clock.advance(days=1)
        await clock.advance("1h 30m", seconds=5)
        await clock.advance(timedelta(weeks=1))
        assert clock.now == datetime(2027, 4, 4, 13, 30, 5, tzinfo=UTC)


async def test_time_never_goes_backwards():
    async with FakeClock(start=START) as clock:
        for move in clock.advance(days=-1), clock.advance_to("2027-03-25T14:59:59Z"), clock.outage(hours=-1):
            with pytest.raises(ValueError, match="never goes backwards"):
                await move
        assert clock.now == BEGAN


async def test_tick_asks_for_a_zone_where_subscribers_differ():
    london, tokyo = Subscriber("a", zone="Europe/London"), Subscriber("b", zone="asia/tokyo")
    async with FakeClock(london, tokyo, start="2027-03-25T12:00Z") as clock:
        with pytest.raises(ValueError, match="give zone="):
            await clock.tick(DayHasPassed)
        await clock.tick(DayHasPassed, zone="Asia/Tokyo")
        assert clock.now == BEGAN


async def test_subscribers_move_in_step_and_settle_between_steps():
    first, second = Subscriber("first", zone="UTC"), Subscriber("second", zone="UTC")
    outbox, log = [], []

    @first.countdown("invoice")
    async def invoice(due):
        log.append(("invoice", due.at.hour))

    @first.every(2, HourHasPassed)
    async def even(tick):
        log.append(("even", tick.end.hour))

    @second.schedule("0 16 * * *")
    async def sell(tick):
        log.append(("sell", tick.end.hour))
        outbox.append("order")

    async def deliver():
        while outbox:
            await invoice.start(outbox.pop(), at=await first.now())

    async with FakeClock(first, second, start=START, settle=deliver) as clock:
        await clock.advance(hours=4)
    assert log == [("sell", 16), ("invoice", 16), ("even", 17), ("even", 19)]


async def test_a_failure_stops_the_clock_there_and_the_next_call_tries_again():
    subscriber, broken, days = Subscriber("s", zone="UTC"), [True], []

    @subscriber.on(DayHasPassed)
    async def close(tick):
        if broken[0] and tick.date.day == 26:
            raise KeyError("no ledger")
        days.append(tick.date.day)

    async with FakeClock(subscriber, start=START) as clock:
        for _ in range(2):
            with pytest.raises(HandlerFailed, match="s: 'close' failed at 2027-03-27T00:00:00Z") as failed:
                await clock.advance(days=3)
            assert isinstance(failed.value.__cause__, KeyError)
            assert clock.now == datetime(2027, 3, 27, tzinfo=UTC)
        broken[0] = False
        await clock.advance(days=1)
    assert days == [25, 26, 27]


async def test_a_handler_that_takes_db_gets_a_temporary_database():
    subscriber = Subscriber("s", zone="UTC")

    @subscriber.on(DayHasPassed)
    async def close(tick, db):
        await db.execute(text("INSERT INTO books VALUES (:day)"), {"day": tick.date.day})

    async with FakeClock(subscriber, start=START) as clock:
        engine = create_engine(clock.store)
        with engine.begin() as connection:
            connection.execute(text("CREATE TABLE books (day int)"))
        await clock.advance(days=2)
        with engine.connect() as connection:
            assert connection.scalars(text("SELECT day FROM books")).all() == [25, 26]
        engine.dispose()
    with pytest.raises(ValueError, match="has no store"):
        await subscriber.now()


@pytest.mark.parametrize("takes_db", [False, True])
async def test_the_applications_own_session_still_decides_under_a_fresh_store(sqlite_url, takes_db):
    subscriber, engine = Subscriber("s", zone="UTC", store=sqlite_url), create_engine(sqlite_url)
    expire = subscriber.countdown("expiry")((lambda due, db: None) if takes_db else (lambda due: None))
    async with FakeClock(subscriber, start=START):
        with Session(engine) as session:
            await expire.start("rolled back", days=1, db=session)
            session.rollback()
            await expire.start("kept", days=1, db=session)
            with session.begin_nested() as savepoint:
                await expire.start("in a savepoint", days=1, db=session)
                savepoint.rollback()
            session.commit()
        assert [await expire.remaining(key) for key in ("rolled back", "kept", "in a savepoint")] == [
            None,
            1,
            None,
        ]
    with engine.connect() as connection:
        assert connection.scalars(text("SELECT name FROM sqlite_master")).all() == []
    engine.dispose()


async def test_a_named_store_resumes_and_refuses_a_start_in_its_past(sql_url):
    policies, create, log = insurance()
    async with FakeClock(policies, start=START, store=sql_url) as clock:
        create()
        await clock.tick(DayHasPassed, times=2)
    with pytest.raises(ValueError, match="in the past of policies, which has reached 2027-03-27T00:00:00Z"):
        await FakeClock(policies, start=START, store=sql_url).__aenter__()
    async with FakeClock(policies, store=sql_url) as clock:
        await clock.tick(DayHasPassed, times=3)
    assert log == STORY


async def test_an_outage_is_made_up_at_its_end():
    subscriber, every, latest = Subscriber("s", zone="UTC"), [], []
    subscriber.on(DayHasPassed, name="all")(lambda tick: every.append((tick.date.day, clock.now.day)))
    subscriber.on(DayHasPassed, name="last", missed="latest")(lambda tick: latest.append(tick.date.day))
    async with FakeClock(subscriber, start=START) as clock:
        await clock.outage(days=3)
        await clock.advance(days=1)
    assert every == [(25, 28), (26, 28), (27, 28), (28, 29)]
    assert latest == [27, 28]


async def test_the_same_seed_gives_the_same_bad_day():
    async def heard(seed):
        subscriber, hours = Subscriber("s", zone="UTC"), []
        subscriber.on(HourHasPassed, name="h", missed="latest")(lambda tick: hours.append(tick.sequence))
        async with FakeClock(
            subscriber, start=START, faults=Faults(seed=seed, drop=0.3, reorder=0.3)
        ) as clock:
            await clock.advance(days=2)
        return hours

    first = await heard(1)
    assert first == await heard(1) != await heard(2)
    assert 10 < len(first) < 48


async def test_misuse_is_named():
    subscriber = Subscriber("s", zone="UTC")
    with pytest.raises(RuntimeError, match="not entered"):
        await FakeClock(subscriber).advance(days=1)
    with pytest.raises(ValueError, match="no offset"):
        FakeClock(subscriber, start="2027-03-25T15:00")
    with pytest.raises(TypeError, match="or else broker"):
        FakeClock(subscriber, wait_for=["s"])
    async with FakeClock(subscriber, start=START) as clock:
        with pytest.raises(RuntimeError, match="already follows a FakeClock"):
            await FakeClock(subscriber).__aenter__()
        with pytest.raises(ValueError, match="years covered"):
            await clock.advance(days=100_000)
        assert await subscriber.now() == BEGAN


async def test_a_long_advance_can_be_cancelled():
    subscriber = Subscriber("s", zone="UTC")

    @subscriber.on(MinuteHasPassed)
    async def count(tick):
        if tick.end.hour == 16:
            moving.cancel()

    async with FakeClock(subscriber, start=START) as clock:
        moving = asyncio.ensure_future(clock.advance(days=36_500))
        await asyncio.wait([moving])
        assert moving.cancelled()
        assert clock.now.year == 2027


def recording(path, minutes):
    ticks = list(
        Timeline(choose_series(["minute"], ["UTC"]), to_seconds(BEGAN)).take(to_seconds(BEGAN) + 3600)
    )
    path.write_bytes(b"".join(encode_tick(ticks[minute - 1]).body + b"\n" for minute in minutes))
    return path


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n  " + data.replace(b"\n", b" \n\n").rstrip(),
    ],
    ids=["clean", "from Notepad", "with blanks"],
)
async def test_a_replay_keeps_duplicates_gaps_and_order(tmp_path, saved):
    path = recording(tmp_path / "ticks.jsonl", [1, 1, 2, 5, 3, 6])
    path.write_bytes(saved(path.read_bytes()))
    subscriber, seen = Subscriber("s", zone="UTC"), []
    subscriber.on(MinuteHasPassed, name="m")(lambda tick: seen.append((tick.id[-6:-4], clock.now.minute)))
    async with FakeClock(subscriber, start=START) as clock:
        await clock.replay(path)
    assert seen == [("01", 1), ("02", 2), ("03", 5), ("04", 5), ("05", 5), ("06", 6)]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b"{not json", "Invalid JSON"),
        (b"\xff\xfe{}", "not UTF-8"),
        (b"x" * 200_000, "oversized"),
        (
            json.dumps({"specversion": "1.0", "id": "1", "source": "/shop", "type": "sold"}).encode(),
            "foreign",
        ),
    ],
    ids=["json", "encoding", "size", "foreign"],
)
async def test_a_bad_line_is_reported_before_anything_is_sent(tmp_path, line, why):
    path = recording(tmp_path / "ticks.jsonl", [1, 2])
    path.write_bytes(path.read_bytes() + line)
    async with FakeClock(start=START) as clock:
        with pytest.raises(ValueError, match=f"line 3: .*{why}"):
            await clock.replay(path)
        assert clock.now == BEGAN


async def test_a_recording_that_is_all_in_the_past_is_refused(tmp_path):
    async with FakeClock(start="2030-01-01T00:00Z") as clock:
        with pytest.raises(ValueError, match="give an earlier start"):
            await clock.replay(recording(tmp_path / "ticks.jsonl", [1]))


@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(
    zone=st.sampled_from(["Europe/London", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"]),
    start=st.sampled_from(["2027-03-27T11:07:13Z", "2027-04-03T01:00:00Z", "2027-10-30T23:59:59Z"]),
    every=st.integers(1, 200),
    hours=st.integers(1, 9),
)
def test_skipping_idle_instants_equals_delivering_every_tick(zone, start, every, hours):
    async def calls(**options):
        one, two, log = Subscriber("one", zone=zone), Subscriber("two", zone="UTC"), []

        async def note(event):
            log.append(event.id)

        echo = two.countdown("echo")(note)

        @one.every(every, MinuteHasPassed)
        async def call(tick):
            await note(tick)
            await echo.start(str(tick.sequence % 7), hours=hours, replace=False)

        one.on(DayHasPassed)(note)
        two.schedule("30 1,2 * * *", zone=zone, missed="latest")(note)
        async with FakeClock(one, two, start=start, **options) as clock:
            await clock.advance(hours=26)
        return log

    assert asyncio.run(calls()) == asyncio.run(calls(faults=Faults(), units=["minute"]))
