"""What the time line counts is what a fake clock then does."""

from collections import Counter
from datetime import date
from itertools import pairwise

import pytest

from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Retry, Start, Subscriber
from haspassed.dashboard.window import ZOOMS, window_around
from haspassed.operations import Operator, timeline
from haspassed.operations.overview import overview
from haspassed.operations.search import search
from haspassed.recurrence import format_instant, parse_instant, to_seconds
from haspassed.testing import FakeClock
from tests.dashboard.helpers import MARKUP, START, busy_shop, make_shop

NOW, DAY = to_seconds(parse_instant(START)), 86400


async def tracks(subscriber, edges):
    return await Operator(subscriber).read(lambda view: timeline.tracks(view, edges, {"charge": 1}))


@pytest.mark.parametrize("span", sorted(ZOOMS.keys() - {"month"}))
@pytest.mark.parametrize("zone", ["UTC", "Europe/London", "Asia/Kathmandu", "America/Havana"])
def test_now_is_an_edge_in_the_middle(span, zone):
    window = window_around(NOW, NOW, span, zone)
    assert window.edges[window.now_at] == NOW + 1
    assert window.now_at * 2 == window.cells
    assert window.share_before(NOW + 1) == 0.5


def test_the_month_opens_on_the_month_ahead():
    edges = window_around(NOW, NOW, "month", "UTC").edges
    assert [format_instant(each)[:10] for each in (edges[0], edges[-1])] == ["2027-03-22", "2027-04-26"]


def test_the_hour_that_comes_twice_names_its_zone():
    now = to_seconds(parse_instant("2027-10-31T01:00Z"))
    labels = list(window_around(now, now, "hour", "Europe/London").labels.values())
    assert labels[2:4] == ["01:50 BST", "01:00 GMT"]


def test_days_are_cut_at_the_zones_midnights():
    window = window_around(NOW, NOW + 400 * DAY, "month", "Europe/London")
    assert Counter((b - a) / 3600 for a, b in pairwise(window.edges)) == {24: 29, 23: 1}
    assert format_instant(window.edges[-1]) == "2027-04-08T23:00:00Z"
    assert (window.now_at, list(window.labels.values())) == (None, ["15 Mar", "22 Mar", "29 Mar", "5 Apr"])


async def test_a_charge_that_ended_in_then_is_drawn_as_given_up():
    billing = Subscriber("billing", zone="UTC")

    @billing.countdown("charge", retry=Retry(after=["1d"], on=KeyError, then=id))
    def charge(due):
        raise KeyError

    async with FakeClock(billing, start=START) as clock:
        await charge.start("k", days=1)
        await clock.advance(days=3)
        [cell] = (await tracks(billing, [NOW, NOW + 3 * DAY]))["charge"].cells
    assert (cell.ran, cell.failed, cell.given_up, cell.actions, cell.total) == (0, 2, 1, 0, 3)


async def test_the_ticks_that_are_drawn_are_those_that_then_run():
    service, ran = Subscriber("service", zone="Europe/London", kept_runs=1000), []
    office = service.calendar("office", weekend=["sat", "sun"], holidays=[date(2027, 3, 29)])
    declarations = {
        "night": service.on(DayHasPassed, name="night"),
        "fifth": service.every(5, HourHasPassed, name="fifth"),
        "cron": service.schedule("30 1,13 * * *", name="cron"),
        "rolled": service.schedule("0 9 * * sun,thu", name="rolled", calendar=office, roll="previous"),
    }
    for name, declare in declarations.items():
        declare(lambda tick, name=name: ran.append((name, to_seconds(service.now_sync()))))
    async with FakeClock(service, start=START) as clock:
        await clock.advance(hours=7)
        ran.clear()
        edges = [NOW + 7 * 3600 + 1, *range(NOW + DAY, NOW + 12 * DAY, DAY // 2)]
        before, operator = await tracks(service, edges), Operator(service)
        listed = [
            (name, at)
            for name in declarations
            for span in pairwise(edges)
            for at in (await operator.read(lambda v, n=name, s=span: timeline.contents(v, n, *s)))["ticks"]
        ]
        await clock.advance_to(format_instant(edges[-1] - 1))
        after = await tracks(service, edges)
    assert sorted(listed) == sorted(ran)
    for name in declarations:
        assert [cell.due for cell in before[name].cells] == [cell.ran for cell in after[name].cells]
        assert before[name].next_at == min(at for each, at in ran if each == name)
        assert not any(cell.due for cell in after[name].cells)


async def test_a_year_of_minutes_is_counted_exactly():
    service = Subscriber("service", zone="UTC")
    service.on(MinuteHasPassed, name="minute")(lambda tick: None)
    async with FakeClock(service, start=START):
        (cell,) = (await tracks(service, [NOW + 1, NOW + 365 * DAY + 1]))["minute"].cells
    assert (cell.due, cell.has_more) == (365 * 1440, False)


async def test_runs_keys_and_failures_fall_in_their_cells(store_url):
    async with busy_shop(store_url) as shop:
        track = (await tracks(shop, range(NOW, NOW + 9 * DAY, DAY)))["charge"]
        operator = Operator(shop)
        (counts,) = (await operator.read(overview))["countdowns"]
        failed = await operator.read(lambda view: timeline.contents(view, "charge", NOW + DAY, NOW + 2 * DAY))
        group = await operator.read(lambda view: search(view, "gold"))
    assert [(cell.ran, cell.failed, cell.due) for cell in track.cells] == [
        *((1, 0, 0), (0, 2, 0), (0, 0, 0), (0, 0, 3), (0, 0, 0), (0, 0, 0), (0, 0, 0), (0, 0, 1))
    ]
    assert (format_instant(track.next_at), track.next_count) == ("2027-03-28T23:00:00Z", 3)
    assert (counts["live"], counts["given_up"], counts["failing"], track.logged_since) == (5, 1, 0, None)
    assert [(run["key"], run["attempt"]) for run in failed["runs"]] == [(MARKUP, 2), (MARKUP, 1)]
    assert [(run["key"], run["instant"]) for run in group["runs"]] == [("ann", "2027-03-26T00:00:00Z")]
    assert [each["at"] for each in group["upcoming"][:2]] == ["2027-04-01T23:00:00Z", "2027-04-08T23:00:00Z"]
    assert len(group["upcoming"]) == 52


async def test_a_retry_is_drawn_when_it_will_be_tried():
    shop = make_shop()
    async with FakeClock(shop, start=START) as clock:
        await shop.charge.start(MARKUP, minutes=1)
        await clock.advance(minutes=2)
        track = (await tracks(shop, [NOW, NOW + 3600, NOW + 7200]))["charge"]
    assert [(cell.failed, cell.retries, cell.due) for cell in track.cells] == [(1, 0, 0), (0, 1, 0)]
    assert track.next_at == NOW + 3660


async def test_in_a_crowd_the_counts_are_lower_bounds_and_say_so(monkeypatch, store_url):
    shop, edges = make_shop(), range(NOW, NOW + 6 * DAY + 1, DAY)
    async with FakeClock(shop, start=START, store=store_url) as clock:
        await shop.charge.start_many(Start(f"k{n}", days=1 + n % 3, repeat=3) for n in range(21))
        assert [(cell.due, cell.has_more) for cell in (await tracks(shop, edges))["charge"].cells] == [
            (7, False)
        ] * 6
        monkeypatch.setattr(timeline, "MOST_FORECAST", 22)
        cut = (await tracks(shop, edges))["charge"]
        listed = await Operator(shop).read(lambda view: timeline.contents(view, "charge", *edges[1:3]))
        await clock.advance(days=1)
        monkeypatch.setattr(timeline, "MOST_IN_A_SPAN", 5)
        past = (await tracks(shop, edges))["charge"].cells[0]
    assert [(cell.due, cell.has_more) for cell in cut.cells] == [
        (7, False),
        *((n, True) for n in (7, 7, 7, 4, 0)),
    ]
    assert format_instant(cut.counted_until) == "2027-03-27T00:00:00Z"
    assert (len(listed["keys"]), listed["has_more"], past.has_more) == (7, False, True)


async def test_what_has_left_the_history_is_told_from_what_never_ran():
    shop = make_shop(kept_runs=3)
    async with FakeClock(shop, start=START) as clock:
        await shop.charge.start("early", days=1)
        await shop.charge.start_many(["a", "b", "c"], days=2)
        await clock.advance(days=5)
        found = await Operator(shop).read(lambda view: search(view, "early"))
        whole, before, within = [
            (await tracks(shop, [NOW + a * DAY, NOW + b * DAY]))["night"] for a, b in [(0, 5), (0, 1), (3, 5)]
        ]
    assert format_instant(whole.logged_since) == "2027-03-28T00:00:00Z"
    assert (before.logged_since, within.logged_since) == (whole.logged_since, None)
    assert [run["key"] for run in found["runs"]] == ["early"]
