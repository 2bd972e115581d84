"""Subscriber processes that die, are stopped, or lose their database."""

import asyncio
import json
import time
from contextlib import contextmanager

import httpx
import pytest
from sqlalchemy import make_url

from haspassed.testing.node import free_port
from tests.chaos.proxy import Proxy
from tests.support.pgbouncer import through
from tests.support.processes import until
from tests.support.system import System, tick

on_sqlite = pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)
on_postgresql = pytest.mark.parametrize("sql_url", ["postgresql"], indirect=True)


@pytest.fixture
def system(spawn, haspassed_exchange, sql_url, tmp_path):
    return System(spawn, haspassed_exchange, sql_url, tmp_path)


@on_sqlite
@pytest.mark.long
async def test_a_key_that_kills_its_process_is_counted_shown_and_skipped_while_the_rest_runs(system):
    await system.make_due("deadly", "k")
    await system.make_due("confirmation", "7", at="2020-01-02T00:00Z")
    replica = await system.replica()
    await system.publish(tick(time.time()))
    for _ in range(3):
        assert await asyncio.to_thread(replica.popen.wait, 30) == 9
        replica = system.launch()
    await until(lambda: system.rows("countdown") == [7])
    [failed] = json.loads(system.inspect("--json"))["failed_keys"]
    assert (failed["key"], failed["failure"]["attempts"]) == ("k", 3)
    assert "the process ended" in failed["failure"]["error"]
    assert "1" in system.inspect("--skip", "deadly", "--key", "k")
    assert (system.rows("countdown"), replica.terminate()) == ([7], 0)


@on_sqlite
@pytest.mark.parametrize(("grace", "finishes"), [(60, True), (0.2, False)])
async def test_sigterm_gives_running_work_its_grace(system, grace, finishes):
    first = await system.fall_behind(3)
    replica = system.launch(script=True, GRACE=grace)
    replica.hold.touch()
    system.clock()
    await until(replica.is_held, 60)
    replica.popen.terminate()
    if finishes:
        await asyncio.sleep(5.5)  # past the default
        replica.hold.unlink()
    assert replica.popen.wait(30) == 0
    assert system.rows("tick") == ([first] if finishes else [])
    assert ("did not finish in 0.2 s" in replica.log, "Traceback" in replica.log) == (not finishes, False)


@on_sqlite
@pytest.mark.parametrize("name", ["stuck", "stuck in to_thread"])
async def test_a_stuck_thread_does_not_keep_a_stopped_process(system, name):
    await system.make_due(name, "k")
    replica = await system.replica(GRACE=0.2)
    await system.publish(tick(time.time()))
    await until(replica.is_held)
    assert (replica.terminate(), "Traceback" in replica.log) == (0, False)


@on_postgresql
@pytest.mark.parametrize("loss", ["silence", "refusal"])
@pytest.mark.long
async def test_a_replica_that_loses_its_database_says_so_lets_another_work_and_comes_back(
    system, sql_url, loss
):
    ports, http = [make_url(sql_url).port], free_port()

    @contextmanager
    def refusal():
        port = ports.pop()
        proxy.cut()
        yield
        ports.append(port)

    async def readiness():
        async with httpx.AsyncClient(trust_env=False) as client:
            return await client.get(f"http://127.0.0.1:{http}/readyz")

    async def becomes(status):
        async def has_it():
            return (await readiness()).status_code == status

        await until(has_it)

    async with Proxy(ports) as proxy:
        system.clock()
        store = through(sql_url, proxy.port) + "?connect_timeout=2"
        active = await system.replica("--http", http, UNIT="second", STORE=store, FIRST_ANSWER=1)
        active.hold.touch()
        await until(active.is_held)
        standby = await system.replica(UNIT="second")
        await becomes(200)
        with proxy.black_hole() if loss == "silence" else refusal():
            await becomes(503)
            assert "the store failed" in (await readiness()).text
            now = time.time()
            await until(lambda: max(system.rows("countdown"), default=0) > now)
        active.hold.unlink()
        standby.kill()
        await becomes(200)
        await system.moves_on()
        active.kill()
    system.assert_exact()
