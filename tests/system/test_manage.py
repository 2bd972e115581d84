"""The verbs, with replica processes on PostgreSQL that are killed."""

import asyncio
import json
import runpy
from pathlib import Path

import pytest

from tests.cli.test_manage_store import apply, engine_of
from tests.support.processes import HASPASSED, until

APP = """
import os, time
from pathlib import Path
from sqlalchemy import text
from haspassed import SecondHasPassed, Subscriber
from haspassed.subscriber.worker import heartbeat

if os.environ.get("IS_A_REPLICA"):
    heartbeat.INTERVAL = 0.15
shop = Subscriber("shop", zone="UTC", store={store!r})

def book(db, kind, what):
    db.execute(text("INSERT INTO books VALUES (:kind, :what)"), dict(kind=kind, what=what))

@shop.on(SecondHasPassed)
def close(tick, db):
    book(db, "close", str(tick.sequence))
    if Path("broken").exists():
        raise OSError("no ledger")
    while Path(f"hold-{{tick.sequence}}").exists():
        Path("held").touch()
        time.sleep(0.02)

@shop.schedule("never")
def export(tick, db):
    book(db, "export", tick.id)

@shop.countdown("expiry")
def expire(due, db):
    book(db, "expiry", due.key)
"""
PAST = "2020-01-01T00:00:00Z"
SECOND = 1577836800


@pytest.mark.long
async def test_every_change_reaches_running_replicas_outlasts_a_kill_and_is_logged(
    command_line, postgresql_url, tmp_path, spawn
):
    (tmp_path / "app.py").write_text(APP.format(store=postgresql_url))
    apply(postgresql_url, "CREATE TABLE books (kind text, what text)")
    engine, app = engine_of(postgresql_url), runpy.run_path(tmp_path / "app.py")
    for name in "old", "gone":
        await app["shop"].countdown(name)(print).start(f"was {name}", at=PAST)
    await app["expire"].start("fired", days=9)

    async def manage(words, status=0):
        done = await asyncio.to_thread(command_line, "manage", "app:shop", *words.split(), "--json")
        assert done.returncode == status, done.stderr
        return done

    def books(kind):
        with engine.connect() as connection:
            return sorted(
                connection.exec_driver_sql(f"SELECT what FROM books WHERE kind = '{kind}'").scalars()
            )

    def repeated():
        return [number - SECOND for number in map(int, books("close")) if number < SECOND + 100]

    def replica():
        return spawn(
            *HASPASSED, "subscribe", "app:shop", "--broker", "local://", env={"IS_A_REPLICA": 1}, cwd=tmp_path
        )

    first = replica()
    await until(lambda: books("close"), 60)
    await manage("trigger export")
    await manage("trigger expiry --key fired")
    await manage("rename old expiry")
    await manage("forget gone --yes")
    await until(lambda: books("export") and books("expiry") == ["fired", "was old"])
    for name in "close", "expiry":
        await manage(f"pause {name}")
    await app["expire"].start("missed", at=PAST)

    done = await manage(f"rerun close --from {PAST} --to 2020-01-01T00:00:02 --yes")
    assert (json.loads(done.stdout)["left"], repeated()) == (0, [0, 1, 2])
    assert done.stderr.endswith("3 of 3 ticks run again\n")

    Path("broken").touch()
    done = await manage("rerun close --from 2020-01-01T00:00:09 --to 2020-01-01T00:00:09 --yes", status=1)
    assert "has failed (OSError: no ledger)" in done.stderr
    assert json.loads((await manage("pause close")).stdout)["called_off"] == 1
    Path("broken").unlink()

    Path(f"hold-{SECOND + 5}").touch()
    rerun = asyncio.create_task(
        manage("rerun close --from 2020-01-01T00:00:03 --to 2020-01-01T00:00:07 --yes")
    )
    await until(Path("held").exists)
    first.kill()
    before = books("close")
    Path(f"hold-{SECOND + 5}").unlink()
    replica()
    await rerun
    await until(lambda: len(repeated()) >= 8, 60)
    assert repeated() == [*range(8)]
    assert (len(books("close")), books("expiry")) == (len(before) + 3, ["fired", "was old"])

    await manage("resume expiry --skip-missed --yes")
    await manage("resume close")
    await app["expire"].start("after", at=PAST)
    await until(lambda: "after" in books("expiry") and len(books("close")) > len(before) + 4)
    ticks = [*map(int, books("close"))][8:]
    assert (ticks, books("expiry")) == ([*range(ticks[0], ticks[-1] + 1)], ["after", "fired", "was old"])
    assert len(books("export")) == 1
    log = {(run["name"], run["status"]) for run in json.loads((await manage("runs")).stdout)}
    assert log >= {
        *(("close", status) for status in ("paused", "rerun", "resumed")),
        *(("expiry", status) for status in ("fired", "moved in", "paused", "skipped", "resumed")),
        ("export", "triggered"),
        ("old", "moved out"),
        ("gone", "forgotten"),
    }
    await app["shop"]._access.store.close()
