"""manage.py haspassed, and the worker that it runs."""

import asyncio
import json
from random import Random

import httpx
import psycopg
import pytest

from haspassed.testing.node import free_port
from tests.support.processes import until

LOANS, DAYS = 10, 6
BACKLOG = f"""
from datetime import timedelta
from unittest import mock
from django.contrib.auth.models import User
from django.utils import timezone
from lending.models import Book, Loan
from lending.timers import fine
book, member = Book.objects.create(), User.objects.create()
loans = [str(Loan.objects.create(book=book, member=member).pk) for _ in range({LOANS})]
first = timezone.localtime() - timedelta(days={DAYS - 1}, minutes=1)
with mock.patch("haspassed.host.now", lambda: first.timestamp() - 1):  # as if no worker had run since then
    fine.start_many_sync(loans, at=first, repeat=timedelta(days=1))
"""

POST = """
import time
from django.db.models.signals import post_save
from lending.models import Fine
from haspassed import Subscriber

post = Subscriber("post", zone="UTC", store="django://default")
# So that most kills fall between a fine's INSERT and its commit.
post_save.connect(lambda **_: time.sleep(0.02), Fine, weak=False)
"""


def add_app(library, timers):
    (library.folder / "post").mkdir(exist_ok=True)
    (library.folder / "post/timers.py").write_text(timers)
    library.env |= {"MORE_APPS": "post", "PYTHONPATH": f"{library.env['PYTHONPATH']}:{library.folder}"}


@pytest.mark.long
async def test_a_worker_that_is_killed_at_random_writes_each_fine_once(library_on, postgresql_url, spawn):
    library, random, port = library_on(postgresql_url), Random(13), free_port()
    add_app(library, POST)
    library.script(BACKLOG)
    command = *library.manage_py, "haspassed", "subscribe", "--http", port
    env = library.env | {"BEAT": 0.03, "POOL": "yes"}
    with psycopg.connect(postgresql_url, autocommit=True) as connection:

        def fines():
            return connection.execute("SELECT count(*) FROM lending_fine").fetchone()[0]

        for _ in range(3):
            worker, enough = spawn(*command, env=env), fines() + random.randint(3, 12)
            await until(lambda: fines() >= enough, 60)  # noqa: B023
            await asyncio.sleep(random.random() / 40)
            worker.kill()
        assert fines() < LOANS * DAYS
        worker = spawn(*command, env=env)
        await until(lambda: fines() >= LOANS * DAYS, 60)
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            ready, metrics = await client.get("/readyz"), await client.get("/metrics")
        assert worker.terminate() == 0
        counts = connection.execute("SELECT count(*) FROM lending_fine GROUP BY loan_id, day").fetchall()
    assert counts == [(1,)] * LOANS * DAYS
    assert ready.status_code == 200
    assert all(f'haspassed_store_up{{subscriber="{name}"}} 1' in metrics.text for name in ("library", "post"))


COMMANDS = """
import io, os
from django.core.management import CommandError
from haspassed.testing import FakeClock
from lending.timers import library, overdue

call_command("makemigrations", check=True, verbosity=0)
overdue.start_sync("k", days=21)
call_command("dumpdata", "haspassed", output="dump.json", verbosity=0)
call_command("flush", interactive=False, verbosity=0)
assert overdue.get_sync("k") is None
call_command("loaddata", "dump.json", verbosity=0)
call_command("migrate", "haspassed", "zero", verbosity=0)
call_command("migrate", verbosity=0)
for words in [], ["library"], ["lending.timers:library"]:
    call_command("haspassed", "inspect", "--key", "k", *words, "--json", stdout=(printed := io.StringIO()))
    assert '"name": "overdue"' in printed.getvalue()
call_command("haspassed", "manage", "pause", "overdue")
call_command("haspassed", "manage", "library", "upcoming", "--within", "30d")
call_command("haspassed", "manage", "copy", "sqlite:///copy.db")
assert "HASPASSED_BROKER" not in os.environ
try:
    call_command("haspassed", "inspect", "libary")
except CommandError as error:
    print("status", error.returncode)
try:
    FakeClock(library).__enter__()
except ValueError as error:
    print(error)
"""


def test_djangos_commands_and_its_own(library_on):
    library = library_on()
    printed = library.script(COMMANDS)
    for expected in (
        "did you mean 'library'?",
        "status 2",
        "is paused",
        "copied and checked 1 key",
        "is not that of a test run",
    ):
        assert expected in printed
    shown = library.manage("haspassed", "inspect", "--json", "--settings", "settings")
    assert json.loads(shown)["countdowns"][0]["live"] == 1
    assert "could not be" not in library.manage("shell", "--command", "StoredWork")


def test_a_simulated_project_is_so_in_its_web_processes_too(library_on):
    library = library_on()
    (library.folder / "staging.py").write_text("from settings import *\nHASPASSED_SIMULATED = True")
    code = "from lending.timers import library; library.now_sync()"
    assert "it is simulated" in library.script(code, status=1, DJANGO_SETTINGS_MODULE="staging")


def test_a_subscriber_that_cannot_run_fails_the_system_check(library_on):
    library = library_on()
    add_app(library, f"{POST}\n@post.countdown('late')\nasync def late(due): pass")
    assert "post: (haspassed.E001) handler 'late' is async" in library.manage("check", status=1)


LOCKED = """
import sqlite3
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import setup_test_environment
from lending.timers import fine

setup_test_environment()
fine.start_sync("k", days=1)
(client := Client()).force_login(User.objects.create_superuser("head"))
line = client.get("/admin/haspassed/key/").context["listing"].lines[0]
connection.cursor().execute("PRAGMA busy_timeout = 10")
(other := sqlite3.connect("library.db")).execute("BEGIN IMMEDIATE")
page = client.post("/admin/haspassed/key/", {"action": "pause", "_selected_action": line.value}, follow=True)
print(page.status_code, *page.context["messages"])
"""


def test_an_admin_action_on_a_locked_database_is_a_message(library_on):
    assert "200 Stopped at fine k, as the store failed: database is locked." in library_on().script(LOCKED)
