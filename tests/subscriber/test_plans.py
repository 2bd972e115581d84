"""Repeats that end, amounts that count back, schedules on calendars, and `update`."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from haspassed import Retry
from haspassed.deadlines import describe
from haspassed.operations import Operator
from haspassed.testing import FakeClock

NOW = "2027-03-25T15:00:00Z"  # the Thursday before Easter
EASTER = {date(2027, 3, 26), date(2027, 3, 29)}


def at(text):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=UTC)


@pytest.fixture
async def desk(subscriber_on):
    """A subscriber under a fake clock, with a countdown `due` that notes what has `fired`."""
    desk = subscriber_on(None, zone="UTC")
    desk.office = desk.calendar("office", hours="09:00-17:00", holidays=EASTER)
    desk.fired = []
    desk.due = desk.countdown("due")(desk.fired.append)
    desk.latest = desk.countdown("latest", missed="latest")(desk.fired.append)
    async with FakeClock(desk, start=NOW) as desk.clock:
        yield desk


@pytest.mark.parametrize("move", ["advance", "outage"])
@pytest.mark.parametrize("end", [{"times": 3}, {"until": date(2027, 5, 25)}, {"until": "2027-06-25T08:59Z"}])
async def test_a_plan_has_so_many_instalments_from_today(desk, move, end):
    await desk.due.start("k", months=0, since=date(2027, 3, 25), time="09:00", repeat=1, group="g", **end)
    await getattr(desk.clock, move)(days=200)
    dates = [at("03-25 09:00"), at("04-25 09:00"), at("05-25 09:00"), None]
    assert [(each.number, each.at, each.next_at, each.group) for each in desk.fired] == [
        (number + 1, dates[number], dates[number + 1], "g") for number in range(3)
    ]
    assert await desk.pending() == []


async def test_firings_that_are_passed_over_count_but_a_pause_uses_up_none(desk):
    await desk.due.start("imported", months=0, since=date(2027, 1, 10), repeat=1, times=5)
    await desk.due.start("skipped", days=1, repeat=1, times=3)
    await desk.due.skip("skipped")
    await desk.latest.start("latest", days=1, repeat=1, times=4)
    await desk.due.start("paused", schedule="0 9 * * *", times=2)
    await desk.due.pause("paused")
    await desk.clock.outage(days=10)
    await desk.due.resume("paused")
    await desk.clock.advance(days=90)
    numbers = {due.key: [each.number for each in desk.fired if each.key == due.key] for due in desk.fired}
    assert numbers == {"imported": [4, 5], "skipped": [2, 3], "latest": [4], "paused": [1, 2]}


async def test_a_key_does_not_move_past_its_until(desk):
    await desk.due.start("k", days=1, repeat=1, until="2027-03-28")
    with pytest.raises(ValueError, match="after its until="):
        await desk.due.extend("k", days=3)
    await desk.due.pause("k")
    await desk.clock.advance(days=3)
    assert await desk.due.resume("k") is None


@pytest.mark.parametrize(
    ("terms", "due", "words"),
    [
        ({"days": 0}, "04-01 00:00", "on the date of 2027-04-01T10:20:00Z, as the date begins"),
        ({"days": -2, "time": "09:00"}, "03-30 09:00", "2 days before 2027-04-01T10:20:00Z, at 09:00"),
        ({"months": -1}, "03-01 00:00", "1 month before"),
        ({"hours": -2}, "04-01 08:20", "2 hours before"),
        ({"minutes": 0}, "04-01 10:20", "at 2027-04-01T10:20:00Z"),
        ({"business_days": -3}, "03-25 00:00", "3 business days before"),
        ({"business_days": 0, "since": "2027-03-27"}, "03-30 00:00", "on calendar 'office'"),
        ({"working_hours": -2}, "03-31 16:20", "2 working hours before"),
        ({"working_minutes": -80}, "04-01 09:00", "80 working minutes before"),
        ({"working_minutes": 150, "since": NOW}, "03-30 09:30", "after 150 working minutes"),
    ],
)
async def test_an_amount_counts_back_from_since(desk, terms, due, words):
    calendar = {"calendar": "office"} if any("_" in name for name in terms) else {}
    assert await desk.due.start("k", **{"since": "2027-04-01T10:20Z"} | terms | calendar) == at(due)
    [found] = await Operator(desk).key("k")
    assert words in found["why"]
    await desk.clock.advance(days=10)
    assert [each.at for each in desk.fired] == [at(due)]


async def test_working_time_is_left_in_minutes_or_hours(desk):
    await desk.due.start("hours", working_hours=4, calendar="office")
    await desk.due.start("minutes", working_minutes=90, calendar="office")
    await desk.due.extend("minutes", working_minutes=5)
    await desk.clock.advance(minutes=20)
    left = desk.due.remaining
    assert [await left("hours"), await left("hours", "working_minutes")] == [4, 220]
    assert [await left("minutes"), await left("minutes", "working_hours")] == [75, 2]


async def test_a_date_has_hours_of_its_own(desk):
    hours = {"mon-fri": "09:00-17:00", date(2027, 3, 26): "09:00-10:00", "2027-03-27": "22:00-02:00"}
    desk.calendar("shop", hours=hours | {date(2027, 3, 29): None}, holidays=EASTER)
    ends = [await desk.due.start("k", working_hours=n, calendar="shop") for n in (3, 6, 8)]
    assert ends == [at("03-26 10:00"), at("03-28 01:00"), at("03-30 10:00")]
    assert await desk.due.start("k", working_hours=1, calendar="shop", since=at("03-28 00:30")) == at(
        "03-28 01:30"
    )
    assert await desk.due.start("k", business_days=2, calendar="shop") == at("03-27 00:00")


@pytest.mark.parametrize("roll", [None, "next", "previous"])
@pytest.mark.parametrize("move", ["advance", "outage"])
async def test_a_keys_schedule_rolls_as_a_handlers_does(subscriber_on, roll, move):
    desk, ticks, keys = subscriber_on(None, zone="UTC"), [], []
    office = desk.calendar("office", holidays=EASTER | {date(2027, 4, 7)})

    @desk.schedule("0 9 * * *", calendar=office, roll=roll)
    async def handler(tick):
        ticks.append((f"{tick.end:%FT%TZ}", await desk.now()))

    key = desk.countdown("key")(lambda due: keys.append((due.id.rpartition("/")[2], due.at)))
    async with FakeClock(desk, start="2027-03-23T12:00:00Z") as clock:
        await key.start("k", schedule="0 9 * * *", calendar=office, roll=roll)
        await getattr(clock, move)(days=21)
    assert keys == ticks
    assert len(keys) >= 12


async def test_a_rolled_key_can_be_extended_paused_and_explained(desk):
    await desk.due.start("k", schedule="0 9 26 * *", calendar="office", roll="next", times=3)
    assert (await desk.due.extend("k", hours=2)).at == at("03-30 11:00")
    await desk.clock.advance(days=6)
    await desk.due.pause("k")
    await desk.clock.advance(days=60)
    assert (await desk.due.resume("k")).at == at("06-28 09:00")
    assert [each.at for each in desk.fired] == [at("03-30 11:00")]
    words = describe((await desk.due._row("k", None)).terms)
    assert "rolled to the next working date of calendar 'office'; this is firing 2 of 3" in words


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"days": 1, "repeat": 1, "times": 0}, "times is 0, and must be 1 or more"),
        ({"days": 1, "times": 2}, "give repeat= too"),
        ({"days": 5, "repeat": 1, "until": date(2027, 3, 29)}, "before the first firing, at 2027-03-30"),
        ({"days": 1, "repeat": 1, "since": "2027-01-01", "times": 3}, "are in the past"),
        ({"days": 0}, "unless since="),
        ({"days": -1, "since": NOW, "whole": True}, "counts forwards"),
        *(({unit: -(10**9), "since": NOW}, "before 1900") for unit in ("hours", "days", "months")),
        *(
            ({unit: -(10**9), "since": NOW, "calendar": "office"}, "before 1900")
            for unit in ("business_days", "working_hours")
        ),
        ({"days": 1, "roll": "next"}, "moves the occurrences of schedule="),
        ({"schedule": "0 9 * * *", "roll": "next"}, "needs calendar="),
        ({"schedule": "0 9 * * sun", "calendar": "office"}, "only on the weekend"),
    ],
)
async def test_terms_that_make_no_sense_are_refused(desk, terms, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await desk.due.start("k", **terms)
    assert await desk.pending() == []


TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize(
    ("terms", "changes", "firings"),
    [
        ({"months": 1, "repeat": 1}, {"repeat": 3}, ["04-25 00:00", "07-25 00:00"]),
        ({"months": 1, "repeat": 1}, {"repeat": None}, ["04-25 00:00"]),
        ({"months": 1, "repeat": 1}, {"times": 2}, ["04-25 00:00", "05-25 00:00"]),
        ({"months": 1, "repeat": 1}, {"until": "2027-04-24"}, []),
        ({"months": 2, "repeat": 2, "times": 1}, {"times": None}, ["05-25 00:00", "07-25 00:00"]),
        ({"days": 5}, {"time": "9am", "zone": TOKYO}, ["03-30 00:00"]),
        ({"days": 5, "time": "08:00"}, {"zone": TOKYO}, ["03-29 23:00"]),
        ({"hours": 5}, {"zone": TOKYO}, ["03-25 20:00"]),
        ({"hours": 5}, {"hours": 2}, ["03-25 17:00"]),
        ({"schedule": "0 9 1 * *", "times": 2}, {"zone": TOKYO}, ["04-01 00:00", "05-01 00:00"]),
        ({"days": 5}, {"repeat": timedelta(hours=36), "times": 2}, ["03-30 00:00", "03-31 12:00"]),
        ({"working_hours": 8, "calendar": "office"}, {"working_minutes": 30}, ["03-25 15:30"]),
    ],
)
async def test_an_update_changes_only_what_it_is_given(desk, terms, changes, firings):
    await desk.due.start("k", payload="kept", **terms)
    left = await desk.due.update("k", **changes)
    assert (left and left.at) == next(map(at, firings), None)
    await desk.clock.advance_to(at("08-01 00:00"))
    assert [(each.at, each.payload) for each in desk.fired] == [(at(each), "kept") for each in firings]


async def test_a_new_amount_counts_from_the_start_and_keeps_a_hold_and_an_extension(desk):
    await desk.due.start("k", working_hours=8, calendar="office")
    await desk.clock.advance(hours=1)
    await desk.due.pause("k")
    await desk.clock.advance_to(at("03-30 12:00"))
    assert (await desk.due.update("k", working_hours=6)).state == "paused"
    assert (await desk.due.resume("k")).at == at("03-30 17:00")
    await desk.due.extend("k", days=1)
    assert (await desk.due.update("k", working_hours=4)).at == at("03-31 15:00")
    await desk.due.start("late", working_hours=8, calendar="office", since=at("03-30 09:00"))
    await desk.due.update("late", working_hours=2)
    await desk.clock.advance()
    assert [(each.key, each.at) for each in desk.fired] == [("late", at("03-30 11:00"))]


async def test_a_new_amount_never_makes_a_key_fire_its_past_again(desk):
    await desk.due.start_many(["annual", "shorter"], months=1, repeat=1)
    await desk.clock.advance_to(at("07-01 00:00"))
    assert (await desk.due.update("annual", months=6, repeat=12)).at == at("09-25 00:00")
    assert (await desk.due.update("shorter", months=2)).at == at("07-25 00:00")
    with pytest.raises(ValueError, match="has fired since then"):
        await desk.due.update("shorter", months=1, repeat=None)
    await desk.clock.advance_to(at("08-01 00:00"))
    assert [(each.key, each.number) for each in desk.fired[6:]] == [("shorter", 4)]


@pytest.mark.parametrize(
    ("changes", "later"), [({"time": "09:00"}, [at("03-28 09:00")]), ({"until": "2027-03-27"}, [])]
)
async def test_an_update_keeps_the_firings_that_are_due(
    subscriber_on, store_url, replica, host_time, changes, later
):
    billing, fired = subscriber_on(store_url, zone="UTC"), []
    renew = billing.countdown("renew")(lambda due: fired.append((due.at, due.payload, due.group)))
    await renew.start("k", days=1, repeat=1)
    host_time.set("2027-03-27T12:00:00Z")
    assert (await renew.update("k", payload="new", group="g", **changes)).at == at("03-26 00:00")
    await (await replica(billing)).hear("2027-03-28T12:00:00Z")
    assert fired == [(each, "new", "g") for each in (at("03-26 00:00"), at("03-27 00:00"), *later)]


async def test_an_update_keeps_the_attempts_and_works_in_a_handler(subscriber_on):
    billing, seen = subscriber_on(None, zone="UTC"), []

    @billing.countdown("charge", retry=Retry(after=["1d", "1d"], on=KeyError))
    async def charge(due):
        seen.append((due.at, due.attempt, due.payload))
        assert (await charge.update("k", repeat={"new card": 5}[due.payload])).at > due.at

    async with FakeClock(billing, start=NOW) as clock:
        await charge.start("k", days=1, repeat=3, payload="old card")
        await clock.advance(days=1)
        left = await charge.update("k", payload="new card", time="10:00")
        assert (left.state, left.attempts) == ("failing", 1)
        await clock.advance(days=9)
    tries = ("03-26 00:00", 2), ("03-29 10:00", 1), ("04-03 10:00", 1)
    assert seen[1:] == [(at(when), attempt, "new card") for when, attempt in tries]


@pytest.mark.parametrize(
    ("terms", "changes", "message"),
    [
        ({"days": 1}, {"hours": 5}, "started with days=: give an amount in its own unit"),
        ({"days": 1}, {"days": 2, "weeks": 1}, "one amount at most"),
        ({"days": 1}, {}, "something to change"),
        ({"days": 1}, {"times": 2}, "give repeat= too"),
        ({"days": 1}, {"days": 0}, "unless since="),
        ({"hours": 1}, {"time": "09:00"}, "counts dates"),
        ({"schedule": "0 9 * * *"}, {"repeat": 2}, "does not go with a key's schedule="),
        ({"business_days": 1, "calendar": "office"}, {"zone": TOKYO}, "contradicts calendar"),
    ],
)
async def test_an_update_that_makes_no_sense_is_refused(desk, terms, changes, message):
    await desk.due.start("k", **terms)
    before = await desk.due.get("k")
    with pytest.raises((TypeError, ValueError), match=message):
        await desk.due.update("k", **changes | ({"group": "g"} if changes else {}))
    assert await desk.due.get("k") == before


@pytest.mark.parametrize("months", [1, 2])
@pytest.mark.parametrize("verb", ["pause", "fire", "skip"])
async def test_a_new_amount_brings_back_no_firing_that_is_used_up(desk, verb, months):
    await desk.due.start("k", months=1, repeat=1)
    await desk.clock.advance_to(at("05-01 00:00"))
    await getattr(desk.due, verb)("k")
    await desk.clock.advance()
    await desk.due.update("k", months=months)
    await desk.due.resume("k")
    await desk.clock.advance_to(at("07-01 00:00"))
    assert [each.at.month for each in desk.fired] == ([4, 6] if verb == "skip" else [4, 5, 6])


async def test_new_terms_on_the_first_day_do_not_fire_that_day_again(desk):
    for times in 2, 3:
        await desk.due.start("k", months=0, since=date(2027, 3, 25), repeat=1, times=times)
        await desk.clock.advance(hours=1)
    await desk.clock.advance(days=200)
    assert [(each.number, each.at.month) for each in desk.fired] == [(1, 3), (2, 4), (3, 5)]


async def test_a_priority_that_is_raised_and_lowered_during_a_hold_loses_no_time(desk):
    await desk.due.start("k", working_hours=8, calendar="office")
    await desk.clock.advance(hours=2)
    await desk.due.pause("k")
    for hours in 1, 8:
        await desk.due.update("k", working_hours=hours)
    assert await desk.due.remaining("k") == 6


async def test_a_plan_is_made_longer_while_its_last_firing_fails(subscriber_on):
    billing, numbers = subscriber_on(None, zone="UTC"), []
    retry = Retry(after=["1h"], on=KeyError)
    charge = billing.countdown("charge", retry=retry)(
        lambda due: numbers.append({2: due.number}[due.attempt])
    )
    async with FakeClock(billing, start=NOW) as clock:
        await charge.start("k", days=1, repeat=1, times=1)
        await clock.advance_to(at("03-26 00:30"))
        await charge.update("k", times=3)
        await clock.advance(days=9)
    assert numbers == [1, 2, 3]


async def test_an_end_holds_through_a_new_amount_a_new_zone_and_a_new_holiday(desk):
    await desk.set_calendar("t7")
    await desk.due.start("amount", days=30, repeat=1, times=3)
    await desk.due.start("zone", days=9, time="20:00", repeat=1, until=date(2027, 4, 4))
    await desk.due.start("holiday", business_days=6, repeat=1, until=date(2027, 4, 2), calendar="t7")
    await desk.clock.advance(days=5)
    await desk.due.update("amount", days=1)
    await desk.due.update("zone", zone="America/Los_Angeles")
    await desk.set_calendar("t7", holidays=[date(2027, 4, 2)])
    with pytest.raises(ValueError, match="is in the past"):
        await desk.due.update("zone", until="2026-04-04")
    await desk.clock.advance(days=30)
    assert [each.key for each in desk.fired] == ["amount"] * 3 + ["zone"] * 2


async def test_an_amount_that_is_updated_across_zero_ends_where_a_start_would(desk):
    await desk.due.start("k", hours=3, since="2027-04-01T10:20Z")
    assert [(await desk.due.update("k", hours=each)).at for each in (-1, 3)] == [
        at("04-01 09:20"),
        at("04-01 13:00"),
    ]
