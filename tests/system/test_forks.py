"""A store that was used before a fork."""

import asyncio
import re
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from haspassed.testing.node import free_port
from tests.support.needs import need
from tests.support.processes import until

SOURCE = Path(__file__).parents[2] / "src"

APP = """
import asyncio, os, sqlalchemy, sys
from haspassed import Subscriber

store = os.environ["STORE"]
own_query = lambda key: key
if os.environ["AS"] == "engine":
    store = sqlalchemy.create_engine(store.replace("postgresql:", "postgresql+psycopg:"))

    def own_query(key):
        with store.connect() as connection:
            return connection.scalar(sqlalchemy.select(sqlalchemy.literal(key)))

if os.environ["AS"] == "django":
    import django
    from django.conf import settings
    from django.core import management, signals

    url, store = sqlalchemy.make_url(store), "django://"
    database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
    database |= {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None}
    settings.configure(INSTALLED_APPS=["haspassed.django"], DATABASES={"default": database})
    django.setup()
    management.call_command("migrate", verbosity=0)

    def own_query(key):
        signals.request_started.send(None)
        with django.db.connection.cursor() as cursor:
            return cursor.execute("SELECT %s", [key]).fetchone()[0]

expire = Subscriber("policies", zone="UTC", store=store).countdown("expiry")(print)
for number in range(1, 5):
    expire.start_sync(str(number), days=100 * number)

# With its defaults uWSGI has no support for threads, which the awaited calls need.
ways = [expire.remaining_sync]
if "uwsgi" not in sys.modules:
    ways.append(lambda key: asyncio.run(expire.remaining(key)))


def hundreds(key):
    return {round(remaining(key) / 100) for remaining in ways}


hundreds("1")  # so that there are threads to lose as well


def application(environ, respond):
    key = own_query(environ["PATH_INFO"][1:])
    expire.start_sync(f"sold {key}", days=1)
    respond("200 OK", [])
    return [str(hundreds(key)).encode()]


if __name__ == "__main__":
    for number in range(1, 5):
        if not os.fork():
            raise SystemExit(any(hundreds(str(number)) != {number} for _ in range(30)))
    print([os.wait()[1] for _ in range(4)], hundreds("3"))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


@pytest.mark.parametrize(
    ("sql_url", "store"),
    [("sqlite", "url"), ("postgresql", "engine")],
    indirect=["sql_url"],
)
def test_each_child_has_connections_and_threads_of_its_own(spawn, folder, sql_url, store):
    parent = spawn(sys.executable, "app.py", env={"STORE": sql_url, "AS": store}, cwd=folder)
    assert (parent.popen.wait(60), parent.output) == (0, "[0, 0, 0, 0] {3}\n")


def gunicorn(address):
    return [sys.executable, "-m", "gunicorn", "--preload", "--workers", 3, "--bind", address, "app"]


def uwsgi(address):
    """It runs none of Python's fork hooks. A worker is forked anew after a few requests."""
    paths = [word for path in sys.path if "site-packages" in path for word in ("--pythonpath", path)]
    options = "--master", "--die-on-term", "--processes", 3, "--max-requests", 12, "--min-worker-lifetime", 0
    # Debian's is built for Debian's Python. For any other, run `pip install uwsgi` in the tests' environment.
    own = shutil.which("uwsgi", path=Path(sys.executable).parent)
    program = need(own or shutil.which("uwsgi_python3"), "uWSGI with its Python plugin")
    return [program, *options, "--http-socket", address, *paths, "--pythonpath", SOURCE, "--module", "app"]


@pytest.mark.parametrize(
    ("web_server", "store"),
    [
        (gunicorn, "url"),
        (uwsgi, "url"),
        pytest.param(uwsgi, "engine", marks=pytest.mark.long),
        (uwsgi, "django"),
    ],
)
async def test_a_web_server_that_loads_the_application_and_then_forks(
    spawn, folder, pgbouncer_url, web_server, store
):
    port = free_port()
    env = {"STORE": pgbouncer_url, "AS": store, "HOME": folder, "XDG_RUNTIME_DIR": folder}
    server = spawn(*web_server(f"127.0.0.1:{port}"), env=env, cwd=folder)
    try:
        await until(lambda: len(re.findall("Booting worker|spawned uWSGI worker", server.log)) == 3, 60)
        keys = [1, 2, 3, 4] * 12
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False
        ) as client:
            answers = await asyncio.gather(*(client.get(f"/{key}") for key in keys))
        assert [answer.text for answer in answers] == [str({key}) for key in keys]
    finally:
        server.terminate()  # a kill would leave its workers
