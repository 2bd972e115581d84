"""A store that was used before a fork."""

import asyncio
import sys

import httpx
import pytest

from haspassed.testing.node import free_port
from tests.support.processes import until

APP = """
import asyncio, os, sqlalchemy
from haspassed import Subscriber

store = os.environ["STORE"]
if os.environ.get("AS_ENGINE"):
    store = sqlalchemy.create_engine(store.replace("postgresql:", "postgresql+psycopg:"))
expire = Subscriber("policies", zone="UTC", store=store).countdown("expiry")(print)
for number in range(1, 5):
    expire.start_sync(str(number), days=100 * number)
asyncio.run(expire.remaining("1"))  # so that there are threads to lose as well


def hundreds(key):
    return {round(days / 100) for days in (expire.remaining_sync(key), asyncio.run(expire.remaining(key)))}


def application(environ, respond):
    key = environ["PATH_INFO"][1:]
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
    ("sql_url", "as_engine"),
    [("sqlite", ""), ("postgresql", "yes")],
    indirect=["sql_url"],
)
def test_each_child_has_connections_and_threads_of_its_own(spawn, folder, sql_url, as_engine):
    parent = spawn(sys.executable, "app.py", env={"STORE": sql_url, "AS_ENGINE": as_engine}, cwd=folder)
    assert (parent.popen.wait(60), parent.output) == (0, "[0, 0, 0, 0] {3}\n")


async def test_a_web_server_that_loads_the_application_and_then_forks(spawn, folder, pgbouncer_url):
    port = free_port()
    options = "--preload", "--workers", 3, "--bind", f"127.0.0.1:{port}"
    env = {"STORE": pgbouncer_url, "HOME": folder, "XDG_RUNTIME_DIR": folder}
    server = spawn(sys.executable, "-m", "gunicorn", *options, "app", env=env, cwd=folder)
    try:
        await until(lambda: server.log.count("Booting worker") == 3, 60)
        keys = [1, 2, 3, 4] * 15
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False
        ) as client:
            answers = await asyncio.gather(*(client.get(f"/{key}") for key in keys))
        assert [answer.text for answer in answers] == [str({key}) for key in keys]
    finally:
        server.terminate()  # a kill would leave its workers
