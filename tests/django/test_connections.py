"""A worker's connections to PostgreSQL: how many, for how long, and after they are lost."""

import asyncio
import threading

import httpx
import pytest
from django.db import connections, transaction
from prometheus_client import CollectorRegistry, make_asgi_app, start_http_server

from haspassed import Subscriber
from haspassed.stores.django import transactions
from tests.chaos.proxy import Proxy
from tests.django.rig import MIDNIGHT, ask, books, write
from tests.subscriber.rig import Replica
from tests.support.django import django_database
from tests.support.needs import need
from tests.support.pgbouncer import through
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import until

OPEN = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@pytest.mark.parametrize(("max_age", "stays"), [(0, False), (None, True)])
async def test_a_backlog_shares_a_connection_which_then_closes_as_django_says(
    postgresql_url, database, subscriber_on, replica, max_age, stays
):
    alias = await asyncio.to_thread(database, postgresql_url, CONN_MAX_AGE=max_age)
    policies, used = subscriber_on(f"django://{alias}"), []
    expire = policies.countdown("expiry")(
        lambda due: used.append(connections[alias].connection.info.backend_pid)
    )
    await expire.start_many(map(str, range(20)), days=1)
    await (running := await replica(policies)).hear(MIDNIGHT)
    assert len(set(used)) < 5 < len(used)

    async def is_as_it_should_be():
        await running.wait(0)
        return (used[-1] in await ask(alias, OPEN)) == stays

    async def all_are_closed():
        return not await ask(alias, OPEN)

    await until(is_as_it_should_be)
    await running.stop()
    await running.store.close()
    await until(all_are_closed)


@pytest.mark.parametrize(("pool", "at_once"), [(None, 8), ({"min_size": 1, "max_size": 6}, 3)])
async def test_concurrent_handlers_leave_the_worker_room_in_the_pool(
    postgresql_url, database, subscriber_on, replica, pool, at_once
):
    alias = await asyncio.to_thread(database, postgresql_url, OPTIONS={"pool": pool, "isolation_level": 4})
    policies, waiting, go = subscriber_on(f"django://{alias}"), [], threading.Event()

    @policies.countdown("charge", concurrency=8)
    def charge(due):
        waiting.append(due.key)
        assert go.wait(30)
        write(alias, due.key)

    keys = [f"{number:02}" for number in range(20)]
    await charge.start_many(keys, days=1)
    working = asyncio.ensure_future((running := await replica(policies)).hear(MIDNIGHT))
    rounds = await until(lambda: len(waiting) >= at_once and running.worker.busy_steps)
    await until(lambda: running.worker.busy_steps > rounds + 2)
    assert len(waiting) == at_once
    go.set()
    await working
    assert await books(alias) == keys


async def test_the_first_call_and_the_first_run_after_a_restart_work(host_time):
    with Postgres(need(find_postgres(), "PostgreSQL's initdb")) as postgres, postgres.database() as url:
        for options in {"CONN_MAX_AGE": None}, {"OPTIONS": {"pool": True}}:
            manager = django_database(url, **options)
            alias = await asyncio.to_thread(manager.__enter__)
            policies, fired = Subscriber(alias, zone="UTC", store=f"django://{alias}"), []
            expire = policies.countdown("expiry")(fired.append)
            await expire.start("before", at=MIDNIGHT)
            await (running := await Replica(policies, host_time).open()).hear(MIDNIGHT)
            await asyncio.to_thread(lambda: (postgres.crash(), postgres.start()))
            await expire.start("after", at=MIDNIGHT)
            await running.hear(MIDNIGHT)
            assert [(due.key, due.attempt) for due in fired] == [("before", 1), ("after", 1)]
            await running.stop()
            await running.store.close()
            await asyncio.to_thread(manager.__exit__, None, None, None)


async def test_a_database_that_goes_silent_is_given_up_on(
    postgres, postgresql_url, database, subscriber_on, replica, monkeypatch
):
    async with Proxy([postgres.port]) as proxy:
        alias = await asyncio.to_thread(database, through(postgresql_url, proxy.port))
        running = await replica(subscriber_on(f"django://{alias}"))
        with monkeypatch.context() as patch, proxy.stranded():
            patch.setattr(transactions, "FIRST_ANSWER", 0.3)
            with pytest.raises(TimeoutError, match="did not answer"):
                await running.store_time(MIDNIGHT)
        await running.store_time(MIDNIGHT)
        await running.stop()


async def test_a_key_that_a_view_holds_waits_alone_behind_a_pooler(
    pgbouncer_url, database, subscriber_on, replica
):
    alias = await asyncio.to_thread(database, pgbouncer_url, OPTIONS={"server_side_binding": True})
    policies, holding, go = subscriber_on(f"django://{alias}"), threading.Event(), threading.Event()
    expire = policies.countdown("expiry")(lambda due: write(alias, due.key))

    def view():
        with transaction.atomic(alias):
            expire.cancel_sync("a")
            holding.set()
            go.wait(30)
        connections[alias].close()

    await expire.start_many(["a", "b"], days=1)
    viewing = asyncio.ensure_future(asyncio.to_thread(view))
    await until(holding.is_set)
    await (running := await replica(policies)).hear(MIDNIGHT)
    assert await books(alias) == ["b"]
    go.set()
    await viewing
    await running.wait(0)
    assert (await books(alias), await policies.pending()) == (["b"], [])


async def test_statements_that_are_bound_and_prepared_on_the_server(
    postgresql_url, database, subscriber_on, replica
):
    options = {"server_side_binding": True, "prepare_threshold": 0, "assume_role": "postgres"}
    alias = await asyncio.to_thread(database, postgresql_url, OPTIONS=options)
    policies = subscriber_on(f"django://{alias}")
    await policies.countdown("expiry")(lambda due: write(alias, due.key)).start_many(["a", "b"], days=1)
    await policies.publish("sold")
    await (running := await replica(policies, persistent=False)).hear(MIDNIGHT)
    await running.worker.link.end_transactions()
    assert (await books(alias), len(running.sent.bodies)) == (["a", "b"], 1)


async def test_metrics_are_served_from_a_loop_or_a_thread_and_leave_nothing_open(
    postgresql_url, database, subscriber_on
):
    alias, registry = await asyncio.to_thread(database, postgresql_url), CollectorRegistry()
    registry.register(subscriber_on(f"django://{alias}").metrics())
    server, _ = start_http_server(0, "127.0.0.1", registry)
    for transport in httpx.ASGITransport(make_asgi_app(registry)), None:
        async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
            for _ in range(3):
                answer = await client.get(f"http://127.0.0.1:{server.server_port}/")
                assert 'haspassed_store_up{subscriber="policies"} 1.0' in answer.text
    server.shutdown()
    server.server_close()

    async def all_are_closed():
        return not await ask(alias, OPEN)

    await until(all_are_closed, 5)
