"""The Django store beside the SQLAlchemy store, and the admin with a million keys, on PostgreSQL."""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import django
import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.test import Client
from sqlalchemy import make_url, text

from benchmarks.table import Row, show
from benchmarks.workloads import keys
from haspassed import Start, Subscriber
from tests.support.postgres import Postgres, find_postgres

DUE = 500
INSERT = "INSERT INTO fines VALUES (1)"
PAGES = ["key/", "key/?state=failing", "key/?q=policy-77", "key/?q=customer-7", "handler/", "run/"]


def set_up(url):
    """The library example, with a second alias that has Django's pool."""
    url = make_url(url)
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples/library"))
    os.environ.update(PGHOST=url.host, PGPORT=str(url.port), PGUSER=url.username, PGDATABASE=url.database)
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    settings.DEBUG, settings.ALLOWED_HOSTS = False, ["testserver"]
    settings.DATABASES["pooled"] = settings.DATABASES["default"] | {"OPTIONS": {"pool": True}}
    django.setup()
    call_command("migrate", verbosity=0)


async def fire(name, store, handler):
    """The milliseconds for each key, in a running worker."""
    subscriber, times = Subscriber(name, zone="UTC", store=store), []

    def with_db(due, db):
        times.append((db.execute(text(INSERT)), time.perf_counter())[1])

    def without(due):
        times.append((handler(), time.perf_counter())[1])

    fine = subscriber.countdown("fine")(without if handler else with_db)
    await fine.start_many(keys(DUE), at="2020-01-01T00:00Z")
    async with subscriber.lifespan("local://"):
        while len(times) < DUE:
            await asyncio.sleep(0.1)
    return (times[-1] - times[0]) / (DUE - 1) * 1e3


def inserting(alias):
    def insert():
        with connections[alias].cursor() as cursor:
            cursor.execute(INSERT)

    return insert


def slowest_page(url, client, count):
    """The median of the slowest, in milliseconds."""
    from lending.timers import overdue

    overdue.start_many_sync(keys(count), days=21)
    overdue.start_many_sync((Start(f"policy-{n}", group=f"customer-{n % 50}") for n in range(500)), days=30)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")

    def load(page):
        began = time.perf_counter()
        assert client.get(f"/admin/haspassed/{page}").status_code == 200
        return (time.perf_counter() - began) * 1e3

    return max(statistics.median(load(page) for _ in range(5)) for page in PAGES)


def measure() -> Iterator[Row]:
    environment = dict(os.environ)
    with Postgres(find_postgres(), fsync=True) as postgres, postgres.database() as url:
        set_up(url)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE TABLE fines (pence int)")
        ways = [(url, None), *((f"django://{alias}", inserting(alias)) for alias in ("default", "pooled"))]
        turns = [[asyncio.run(fire(f"s{turn}{n}", *way)) for n, way in enumerate(ways)] for turn in range(5)]
        peer, *ours = map(min, zip(*turns, strict=True))
        for what, figure in zip(("Django", "Django's pool"), ours, strict=True):
            yield Row(f"fire a key that writes a row, on {what}", figure, "with `db`", peer, "ms")

        from django.contrib.auth.models import User

        (client := Client()).force_login(User.objects.create_superuser("head"))
        few, many = (slowest_page(url, client, count) for count in (1000, 1_000_000))
        yield Row("the admin's slowest page, with 1,000,000 keys", many, "with 1,000", few, "ms")
        connections.close_all()
        connections["pooled"].close_pool()
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]


if __name__ == "__main__":
    show(measure())
