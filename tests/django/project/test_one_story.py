"""A month on the fake clock. What was forecast, what fired and what the history says agree, everywhere."""

import asyncio
import io
import json
from collections import Counter
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.management import call_command
from django.db import connections
from lending import timers

from haspassed import DayHasPassed, HourHasPassed, Retry, Start, Subscriber
from haspassed.dashboard.choices import Choices
from haspassed.dashboard.page import read_page
from haspassed.dashboard.sources import Source

LONDON = ZoneInfo("Europe/London")
MONTH = 31 * 86400


def command(*words):
    call_command("haspassed", *words, "--json", stdout=(printed := io.StringIO()))
    return json.loads(printed.getvalue())


def listed(rows, field):
    return Counter((row["name"], row["key"], datetime.fromisoformat(row[field])) for row in rows)


def by_day(firings):
    return Counter((name, at.astimezone(LONDON).date()) for name, _, at in firings.elements())


def drawn(shop, counts, around, **choices):
    async def read():
        source = Source("shop", shop)
        page = await read_page([source], Choices("Europe/London", "month", around, **choices))
        await source._thread.run(connections.close_all)
        return page

    page = asyncio.run(read())
    days = Counter()
    for line in page.lines:
        for cell in line.track.cells:
            assert not cell.has_more
            days[line.name, datetime.fromtimestamp(cell.start, LONDON).date()] += counts(cell)
    return +days, page.services[0].found


def in_the_admin(client, page):
    cells, query = [], "subscriber=shop"
    while query:
        context = client.get(f"/admin/haspassed/{page}/?{query}").context
        cells, query = cells + [line.cells for line in context["listing"].lines], context["next_page"]
    return cells


@pytest.mark.django_db(transaction=True)  # the dashboard has a connection of its own
def test_forecast_firings_and_history_agree(fake_clock, admin_client, monkeypatch):
    shop, fired = Subscriber("shop", zone="Europe/London", store="django://default", kept_runs=500), Counter()
    monkeypatch.setattr(timers, "shop", shop, raising=False)
    office = shop.calendar("office", hours="09:00-17:00", holidays=[date(2027, 3, 26), date(2027, 3, 29)])

    def noting(name):
        def handler(given):
            for each in given if isinstance(given, list) else [given]:
                fired[name, getattr(each, "key", None), shop.now_sync(actual=True)] += 1
                if name == "charge" and each.key == "declined" and each.id.endswith("03-10T12:01:00Z"):
                    {2: "paid"}[each.attempt]

        return handler

    shop.on(DayHasPassed, name="close")(noting("close"))
    shop.every(7, HourHasPassed, name="sync")(noting("sync"))
    shop.on(DayHasPassed, name="digest", during="08:00-21:00")(noting("digest"))
    shop.schedule("0 9 * * fri", name="payroll", calendar=office, roll="previous")(noting("payroll"))
    charge = shop.countdown("charge", retry=Retry(["3d"], on=KeyError))(noting("charge"))
    renew = shop.countdown("renew", batch=20)(noting("renew"))
    mail = shop.countdown("mail", during="08:00-21:00")(noting("mail"))
    clock = fake_clock(shop, start="2027-03-10T12:00:00Z")
    charge.start_sync("declined", minutes=1, repeat=timedelta(days=10), group="ann")
    charge.start_sync("thrice", business_days=2, repeat=5, times=3, calendar=office, group="ann")
    charge.start_sync("paused", days=1, repeat=1)
    charge.pause_sync("paused")
    renew.start_many_sync(Start(f"weekly {n}", days=1 + n % 7, repeat=7) for n in range(30))
    mail.start_sync("ann", schedule="30 1 * * sun", zone="Asia/Tokyo")
    clock.advance_sync(minutes=1)
    began = clock.now
    middle = int(began.timestamp()) + MONTH // 2
    fired.clear()

    forecast = Counter((each.name, each.key, each.at) for each in shop.upcoming_sync("31d"))
    assert forecast.total() > 300
    assert listed(command("manage", "shop", "upcoming", "--within", "31d"), "at") == forecast
    ahead, found = drawn(shop, lambda cell: cell.due + cell.retries, None, q="ann")
    everything = Counter((each.name, each.key, each.at) for each in shop.upcoming_sync("32d"))
    assert ahead == Counter({day: n for day, n in by_day(everything).items() if day[1] < date(2027, 4, 11)})
    of_ann = [*shop.upcoming_sync("366d", key="ann"), *shop.upcoming_sync("366d", group="ann")]
    assert listed(found["upcoming"], "at") == Counter((each.name, each.key, each.at) for each in of_ann)
    states = {each.key: each.state for each in shop.pending_sync()}
    assert [cells[3] for cells in in_the_admin(admin_client, "key")] == list(states.values())
    for key in "declined", "paused", "ann":
        assert command("inspect", "shop", "--key", key)["keys"][0]["state"] == states[key]

    clock.advance_sync(seconds=MONTH)
    entries = shop.history_sync(since=began + timedelta(seconds=1))
    assert forecast == fired == Counter((each.name, each.key, each.began) for each in entries)
    assert listed(command("manage", "shop", "runs", "--since", "2027-03-10T12:02"), "began") == fired
    first_failure = Counter([("charge", "declined", began)])
    assert listed(command("inspect", "shop", "--runs")["runs"], "began") == fired + first_failure
    behind, found = drawn(shop, lambda cell: cell.ran, middle, q="ann")
    assert behind == Counter(
        {day: n for day, n in by_day(fired).items() if date(2027, 3, 10) < day[1] < date(2027, 4, 10)}
    )
    assert len(found["runs"]) == 1 + sum(key in ("ann", "declined", "thrice") for _, key, _ in fired)
    shown = [
        (cells[1], cells[2] and cells[2].partition(" (")[0]) for cells in in_the_admin(admin_client, "run")
    ]
    assert shown[:-1] == [(each.name, each.key) for each in reversed(entries)]
