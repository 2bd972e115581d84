"""The page over HTTP, with no browser."""

import asyncio
import re
import shlex
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest
import sqlalchemy as sa

from haspassed import Subscriber
from haspassed.dashboard import sources
from haspassed.operations import Operator
from haspassed.recurrence import format_instant
from haspassed.subscriber.ticks.rows import tick_row
from haspassed.subscriber.ticks.schedules import Position
from haspassed.testing.node import free_port
from scripts.dashboard import a_year_later
from tests.dashboard.helpers import MARKUP, Site, busy_shop, make_shop, serving
from tests.stores.test_every_store import claim, row
from tests.subscriber.rig import age_heartbeats
from tests.support.processes import HASPASSED, haspassed, until

FAILED_DAY = {"row": "shop/charge", "start": "2027-03-27", "end": "2027-03-28"}
NEXT_WEEK = {"row": "shop/charge", "start": "2027-03-28", "end": "2027-04-04"}


@pytest.fixture
async def site():
    async with busy_shop() as shop, serving(shop, hosts=["Time.example"]) as site:
        yield site


async def test_a_glance_says_what_is_given_up_and_what_fires_next(site):
    text = await site.text()
    assert "A fake clock moves shop. This is not production." in text
    assert "Sat 27 Mar 2027, 15:00:00 GMT" in text
    assert "Behind ✓ Nobody" in text
    assert "1 given up , and waiting for you" in text
    assert "In 9h night in 9h charge in 1d 8h, 3 keys" in text


async def test_a_real_store_says_whether_time_moves_and_who_is_behind(sql_url):
    shop, now = make_shop(store=sql_url), int(time.time())
    failure = {"attempts": 3, "error": "Traceback\nKeyError: 'sku'", "retry_at_ms": 1000 * (now + 5450)}

    def stop_two_hours_ago(tx):
        tx.follow(False)
        tx.reach(now - 7200)
        tx.put([row("late", now - 3600, "charge"), row("key", now, "gone")])
        tx.put([tick_row("night", Position(now, 0), now + 60).changed(state="deferred", **failure)])
        tx.hold([claim("late", "charge")._replace(due=now - 3600)])
        tx.beat(1)

    await shop._access.store.write("shop", stop_two_hours_ago)
    age_heartbeats(
        sa.create_engine(sql_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool), 240
    )
    async with serving(shop) as site:
        text = await site.text(q="late")
        assert "Time ✕ No worker is running shop runs nothing until one is started" in text
        assert ("no clock" in text, "Fires next II Nothing" in text) == (False, True)
        assert "running shop / charge" not in text  # although the dead worker has left its claim
        await shop._access.store.write("shop", lambda tx: tx.beat(2))
        text = await site.text()
        assert "Time ✕ Stopped shop has heard no clock for 2h" in text
        assert "1 handler charge by 1h" in text
        assert re.search(r"3 attempts, the next on .{16,24} (GMT|BST) \(in 1h 30m\) KeyError: 'sku'", text)
        assert "State with no handler: gone." in text
        assert "not production" not in text
        await shop._access.store.write("shop", lambda tx: tx.reach(now))
        await Operator(shop, "ada").pause("charge")
        assert "paused shop / charge late" in await site.text(q="late")
        day = {"row": "shop/charge", "start": format_instant(now - 9), "end": format_instant(now + 99)}
        assert re.search("paused charge .{20,30} · by ada", await site.text(**day))
        text = await site.text()
        assert "Time ✓ Moving" in text
        assert "Behind ✓ Nobody" in text
        assert "charge 1 key II paused" in text


async def test_times_are_in_the_chosen_zone(site):
    assert "Due Mon 29 Mar, 00:00" in await site.text(**NEXT_WEEK)
    assert "Due Mon 29 Mar, 08:00" in await site.text(zone=" asia/tokyo ", span="Year", **NEXT_WEEK)


async def test_a_search_gives_the_past_and_the_future(site):
    for name in "ann", " ann ", "gold":
        past, future = (await site.text(q=name)).split("Future")
        assert "Fri 26 Mar, 00:00" in past.partition("Past ✓ ran shop / charge")[2]
        assert "Due Fri 2 Apr, 00:00 BST (in 5d 8h)" in future
        assert "The next twelve months Fri 2 Apr, 00:00 BST" in future
        assert "Fri 24 Mar 2028, 00:00 GMT" in future
    assert "No key or group has that name." in await site.text(q="%")


@pytest.mark.parametrize("query", [{}, FAILED_DAY, {"q": MARKUP}, {"zone": MARKUP}])
async def test_keys_and_errors_stay_text(site, query):
    status = 400 if "zone" in query else 200
    assert not re.search("<img src=x|<b>declined", await site.html(status, **query))
    assert f"<b>declined</b> {MARKUP[:20]}" in await site.text(status, **query)


@pytest.mark.parametrize("shown", [False, True])
async def test_payloads_are_hidden_unless_asked_for(shown):
    async with busy_shop() as shop, serving(shop, show_payloads=shown) as site:
        assert ('"4242"' in await site.text(q="ann")) == ('"4242"' in await site.text(**NEXT_WEEK)) == shown
        assert ("<i>4343</i>" in await site.text()) == shown


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"zone": "Londn"}, 'did you mean "Europe/London"?'),
        ({"span": "decade"}, "use one of hour, day, week, month, year"),
        ({"at": "tomorrow"}, "is not in ISO 8601"),
        ({"at": "9999-01-01"}, "outside the years covered"),
        ({"q": "k" * 256}, "it needs 1 to 255"),
        ({"q": "a\0b"}, "holds a NUL"),
    ],
)
async def test_a_bad_choice_is_named_and_the_page_still_shows(site, query, cause):
    text = await site.text(400, **query)
    assert cause in text
    assert "night every day" in text


@pytest.mark.parametrize("at", ["1900-01-01T00:00Z", "2199-12-31T23:59:59Z"])
async def test_the_ends_of_time_can_be_looked_at(site, at):
    assert "night every day" in await site.text(at=at, span="year")


async def test_it_answers_only_to_its_own_names_and_takes_no_order_without_a_broker(site):
    statuses = {}
    for host in "localhost:80", "[::1]:80", "time.example", "other.example", "127.0.0.1.example", "a:b":
        async with site.session.get(site.url, headers={"Host": host}) as response:
            statuses[host] = response.status
    assert list(statuses.values()) == [200, 200, 200, 403, 403, 403]
    assert (await site.post(by="1d"))[0] == 405


async def test_a_store_that_is_down_or_silent_leaves_the_others_shown(monkeypatch):
    monkeypatch.setattr(sources, "PATIENCE", 1)
    down = Subscriber("down", zone="UTC", store=f"postgresql://app:hunter2@127.0.0.1:{free_port()}/app")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"postgresql://app@127.0.0.1:{listener.getsockname()[1]}/app"
        async with (
            busy_shop() as shop,
            serving(down, Subscriber("silent", zone="UTC", store=url), shop) as site,
        ):
            text = await site.text(q="ann")
    assert re.search(r"The store of down cannot be read\. .*refused", text)
    assert "The store of silent cannot be read. the store did not answer in 1 s" in text
    assert "Behind ? Not known" in text
    assert "down was not searched" in text
    assert "night every day" in text
    assert "hunter2" not in text


async def test_it_makes_no_file_and_no_table(tmp_path, postgresql_url):
    async with serving(make_shop(store=f"sqlite:///{tmp_path}/none.db")) as site:
        assert f"there is no file {tmp_path}/none.db" in await site.text()
    async with serving(make_shop(store=postgresql_url)) as site:
        assert "shop has not run yet." in await site.text(q="ann", **NEXT_WEEK)
    engine = sa.create_engine(
        postgresql_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )
    assert (list(tmp_path.iterdir()), sa.inspect(engine).get_table_names()) == ([], [])


async def test_it_reads_through_a_connection_that_cannot_write(postgresql_url):
    async with busy_shop(postgresql_url):
        pass
    url = f"{postgresql_url}?options=-cdefault_transaction_read_only%3Don"
    async with serving(make_shop(store=url)) as site:
        text = await site.text(q="gold", **FAILED_DAY)
    assert "Due Fri 2 Apr" in text
    assert "attempt 2" in text


async def test_the_tables_of_the_first_release_are_shown(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "old.db")) as database:
        database.executescript((Path(__file__).parent.parent / "stores/version_1/sqlite.sql").read_text())
        (name,) = database.execute("SELECT subscriber FROM haspassed_subscribers").fetchone()
        countdown, key = database.execute("SELECT name, key FROM haspassed_keys WHERE due").fetchone()
    old = Subscriber(name, zone="UTC", store=f"sqlite:///{file}")
    old.countdown(countdown)(lambda due: None)
    async with serving(old) as site:
        assert f"{name} / {countdown} {key}" in (await site.text(q=key)).partition("Future")[2]


async def test_the_command_serves_until_it_is_stopped(spawn, tmp_path, sqlite_url):
    async with busy_shop(sqlite_url):
        pass
    (tmp_path / "app.py").write_text(
        f"from tests.dashboard.helpers import *\nshop = make_shop(store={sqlite_url!r})"
    )
    variables = {"PYTHONPATH": Path(__file__).parents[2], "HASPASSED_BROKER": "local://"}
    process = spawn(*HASPASSED, "dashboard", "app:shop", "--http", "0", cwd=tmp_path, env=variables)
    url = (await until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", process.output)))[0]
    async with aiohttp.ClientSession() as session:
        assert (
            f"haspassed inspect app:shop --skip charge --key {shlex.quote(MARKUP)}"
            in await Site(url, session).text()
        )
        assert await Site(f"{url}healthz", session).text() == "ok"
    taken = "dashboard", "app:shop", "--http", url[7:-1]
    second = await asyncio.to_thread(haspassed, *taken, cwd=tmp_path, env=variables)
    assert (second.returncode, "--http cannot listen on" in second.stderr) == (2, True)
    assert (process.terminate(), process.log) == (0, "")


async def test_the_example_has_a_year_behind_it():
    async with a_year_later("127.0.0.1", 0) as url, aiohttp.ClientSession() as session:
        text = await Site(url.partition("?")[0], session).text(q="customer-25")
    assert "1 given up , and waiting for you 1 failing" in text
    assert "accounts / trial-end Tue 11 May 2027" in text
