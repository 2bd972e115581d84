"""The commands of operate.md and host-clocks.md, each in the trouble that its section describes."""

import asyncio
import os
import re
import runpy
import shlex
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from aiormq.exceptions import ChannelNotFoundEntity

from haspassed import DayHasPassed, Subscriber
from haspassed.stores.tables import Tables
from haspassed.subscriber.time.time import RealTime
from haspassed.subscriber.worker.slots import OneSlot
from haspassed.testing import FakeClock
from tests.cli.test_manage_store import apply, engine_of, rows
from tests.subscriber.rig import Sent
from tests.support.clocks import running_clock
from tests.support.listener import open_channel
from tests.support.postgres import find_postgres
from tests.support.processes import until

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "how-to/operate.md").read_text("utf-8")
START = "2027-03-01T12:00:00Z"


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


SECTIONS = {part.partition("\n")[0]: blocks(part, "sh") for part in PAGE.split("\n## ")[1:]}
SECTIONS["A wrong host clock"] = blocks((DOCS / "reference/host-clocks.md").read_text("utf-8"), "sh")


@pytest.fixture
def runbook(request, tmp_path, monkeypatch, command_line):
    """Gives the output of the next block of the section that the test is named after. None may be left."""
    [title] = [each for each in SECTIONS if request.node.name == "test_" + each.lower().replace(" ", "_")]
    left = SECTIONS[title][:]
    (tmp_path / "app.py").write_text(blocks(PAGE, "python")[0])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{find_postgres()}:{os.environ['PATH']}")

    def run(line):
        words = shlex.split(os.path.expandvars(line))
        if "haspassed" not in words[:2]:
            return subprocess.run(["bash", "-ec", line], capture_output=True, text=True)
        with monkeypatch.context() as patch:  # in this process, which is much quicker
            if "=" in words[0]:
                patch.setenv(*words.pop(0).split("=", 1))
            done = command_line(*words[1 : words.index(">") if ">" in words else None])
        if ">" in words:
            Path(words[-1]).write_text(done.stdout)
        return done

    def next_block(status=0):
        results = [run(line) for line in re.split(r"\n(?!\s|done)", left.pop(0).strip())]
        assert [done for done in results if done.returncode != status] == []
        return "".join(done.stdout for done in results)

    yield next_block
    assert left == []


@pytest.fixture
def app_on(tmp_path, monkeypatch, capsys):
    def app_on(url):
        monkeypatch.setenv("DATABASE_URL", url)
        app = SimpleNamespace(**runpy.run_path(tmp_path / "app.py"))

        def advance(*keys, start=None, **duration):
            """Starts keys as (key, days), and gives what the handlers then print."""
            capsys.readouterr()
            with FakeClock(app.billing, start=start, store=url) as clock:
                for key, days in keys:
                    app.remind.start_sync(key, days=days)
                clock.advance_sync(**duration or {"seconds": 1})
            return capsys.readouterr().out.splitlines()

        app.advance = advance
        return app

    return app_on


def test_every_section_has_a_test():
    assert [title for title in SECTIONS if "test_" + title.lower().replace(" ", "_") not in globals()] == []


def test_deploy_a_change(runbook, app_on, sqlite_url):
    old = Subscriber("billing", zone="Europe/London")
    old.on(DayHasPassed, name="export")(print)
    nudge = old.countdown("nudge")(print)
    with FakeClock(old, start=START, store=sqlite_url):
        nudge.start_sync("invoice-7", days=1)
    app = app_on(sqlite_url)
    assert re.search(r"undeclared.*\n.*\n  export .*\n  nudge +1 ", runbook())
    assert re.search(r"2027-03-02T00:00:00Z +reminder +invoice-7", runbook())
    assert app.advance(days=1) == ["closing 2027-03-01", "reminding invoice-7"]


def test_repair_a_handler_that_misbehaves(runbook, app_on, sqlite_url):
    app = app_on(sqlite_url)
    app.advance(("invoice-7", 30), start=START, days=3)
    assert len(re.findall(r"^close .* successful", runbook(), re.MULTILINE)) == 3
    assert app.advance(("invoice-8", 1), days=1) == ["reminding invoice-8"]
    runbook()
    assert sorted(app.advance()) == [f"closing 2027-03-0{day}" for day in (1, 2, 3, 4)]
    assert "2027-03-31T00:00:00+01:00" in runbook()
    assert app.advance() == ["reminding invoice-7"]


def test_restore_a_backup(runbook, app_on, postgresql_url, monkeypatch):
    """On the real clock, since a simulated store takes its time back with it."""
    app, now, seen = app_on(postgresql_url), [time.time()], []
    monkeypatch.setattr("haspassed.host.now", lambda: now[0])
    app.billing.on(DayHasPassed, name="books")(lambda tick: seen.append(tick.id))
    app.remind._handler.function.call = lambda due: seen.append(due.key)

    async def catch_up():
        worker = app.billing._runtime.make_worker(RealTime(), Sent(), OneSlot)
        await worker.open()
        await worker.hear(int(now[0]))
        await worker.drain()
        await worker.close()
        await app.billing._access.store.close()
        return [seen.pop(0) for _ in seen[:]]

    app.remind.start_sync("sent", days=1)
    app.remind.start_sync("later", days=4)
    asyncio.run(catch_up())
    runbook()
    now[0] += 2 * 86400
    first = asyncio.run(catch_up())
    assert re.search(r"reminder +sent", runbook())
    runbook()
    assert (len(first) >= 2, asyncio.run(catch_up())) == (True, [each for each in first if each != "sent"])
    now[0] += 3 * 86400
    assert "later" in asyncio.run(catch_up())


def test_move_to_postgresql(runbook, app_on, sqlite_url, postgresql_url, monkeypatch):
    app_on(sqlite_url).advance(("invoice-7", 2), start=START, days=1)
    monkeypatch.setenv("NEW_URL", postgresql_url)
    assert re.search(r"copied and checked 1 key, 1 position.*\n  reminder +1 ", runbook(), re.DOTALL)
    runbook()
    for url in postgresql_url, "sqlite:///staging.db":
        assert app_on(url).advance(days=1) == ["closing 2027-03-02", "reminding invoice-7"]


def test_use_a_role_with_no_ddl_rights(runbook, app_on, postgresql_url, monkeypatch, command_line):
    apply(postgresql_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE billing LOGIN")
    monkeypatch.setenv("OWNER_URL", postgresql_url)
    app = app_on(postgresql_url.replace("postgres@", "billing@"))
    refused = command_line("manage", "app:billing", "migrate")
    assert (refused.returncode, "may not change that" in refused.stderr) == (1, True)
    runbook()
    assert app.advance(("invoice-7", 1), start=START, days=1) == ["closing 2027-03-01", "reminding invoice-7"]
    assert "CREATE TABLE" in runbook()
    assert app.advance(days=1) == ["closing 2027-03-02"]


def test_use_alembic(runbook, app_on, sqlite_url, tmp_path):
    from alembic import command, config, util

    env = """
from alembic import context
import sqlalchemy as sa

target_metadata = sa.MetaData()
sa.Table("haspassed_notes", target_metadata, sa.Column("id", sa.Integer, primary_key=True))
connection = sa.create_engine({url!r}, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect()
{recipe}
with connection:
    context.run_migrations()
"""
    [recipe], settings = blocks(PAGE, "py"), config.Config("alembic.ini")
    app_on(sqlite_url).advance(("invoice-7", 1), start=START)
    command.init(settings, "migrations")
    settings = config.Config("alembic.ini")
    plain = recipe.replace(", include_name=include_name", "")
    (tmp_path / "migrations/env.py").write_text(env.format(url=sqlite_url, recipe=plain))
    with pytest.raises(util.CommandError, match=r"remove_table.*haspassed_work"):
        command.check(settings)
    (tmp_path / "migrations/env.py").write_text(env.format(url=sqlite_url, recipe=recipe))
    command.revision(settings, autogenerate=True)
    command.upgrade(settings, "head")
    assert "No new upgrade operations" in runbook()
    tables = {*Tables("haspassed_").metadata.tables, "haspassed_notes", "alembic_version"}
    assert set(sa.inspect(engine_of(sqlite_url)).get_table_names()) == tables


async def test_a_wrong_host_clock(runbook, app_on, own, sqlite_url, monkeypatch):
    monkeypatch.setenv("HASPASSED_BROKER", own.url)
    monkeypatch.setenv("HASPASSED_EXCHANGE", own.exchange)
    app, leap = app_on(sqlite_url), [0]
    monkeypatch.setattr("haspassed.host.now", lambda: time.time() + leap[0])
    worker = app.billing._runtime.make_worker(RealTime(), Sent(), OneSlot)
    await worker.open()
    leap[0] = 20 * 86400
    async with running_clock(own, lambda: time.time() + 20 * 86400):
        await worker.hear(int(time.time()) + leap[0])
        await worker.drain()
        await worker.close()
    leap[0] = 0
    assert "stopped" in await asyncio.to_thread(runbook, 1)
    assert re.search(
        r"^rewound .*close .* has run 1\dd .*into the future", await asyncio.to_thread(runbook), re.DOTALL
    )
    async with running_clock(own, time.time):
        pass


async def test_retire_a_subscriber(runbook, app_on, own, postgresql_url, monkeypatch):
    monkeypatch.setenv("HASPASSED_BROKER", own.url)
    monkeypatch.setenv("HASPASSED_EXCHANGE", own.exchange)
    app, other = app_on(postgresql_url), Subscriber("other", zone="UTC", store=postgresql_url)
    await other.countdown("kept")(print).start("key", days=1)
    await other._access.store.close()
    before = rows(postgresql_url)
    app.billing.on_event("sold", name="book")(lambda event: seen.append(event))
    await app.remind.start("invoice-7", days=1)
    seen = []
    async with running_clock(own, time.time), app.billing.lifespan(own.url, exchange=own.exchange):
        await app.billing.publish("sold")
        await until(lambda: seen)
    assert re.search(r"reminder +1 ", await asyncio.to_thread(runbook))
    await asyncio.to_thread(runbook)
    assert rows(postgresql_url) == before
    for name in f"{own.exchange}.billing", f"{own.exchange}.billing:events":
        async with open_channel(own.url) as channel:
            with pytest.raises(ChannelNotFoundEntity):
                await channel.get_queue(name)
