"""The pytest plugin, as another project's test suite meets it."""

import aio_pika
import pytest
from aiormq.exceptions import ChannelNotFoundEntity

SERVICE = """
from sqlalchemy import text

from haspassed import DayHasPassed, Subscriber

policies, expired = Subscriber("policies", zone="Europe/London"), []


@policies.countdown("expiry")
async def expire(due, db):
    expired.append(await db.scalar(text("SELECT :key"), {"key": due.key}))
"""

PLAIN = """
import pytest
from service import *


@pytest.mark.parametrize("key", ["first", "second"])
def test_expiry(fake_clock, key):
    clock = fake_clock(policies, start="2027-03-25T15:00:00Z")
    expire.start_sync(key, days=5)
    clock.tick_sync(DayHasPassed, times=4)
    assert key not in expired
    clock.tick_sync(DayHasPassed)
    assert expired[-1] == key


def test_through_the_broker(haspassed_exchange, fake_clock):
    own = haspassed_exchange
    clock = fake_clock(broker=own.url, exchange=own.exchange, start="2027-03-25T15:00:00Z")
    clock.advance_sync(days=1)
    assert clock.now.day == 26
"""


def awaited(mark):
    """The same tests, async."""
    source = PLAIN.replace("def test", f"@pytest.mark.{mark}\nasync def test").replace("_sync(", "(")
    return source.replace("    clock.", "    await clock.").replace("    expire.", "    await expire.")


@pytest.fixture
def project(pytester, monkeypatch):
    """Of the installed plugins, only those that a test names with -p are loaded."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return pytester


@pytest.fixture
def with_broker(monkeypatch, haspassed_broker):
    monkeypatch.setenv("HASPASSED_TEST_BROKER", haspassed_broker)


@pytest.mark.usefixtures("with_broker")
@pytest.mark.parametrize("runner", [None, "asyncio", "anyio"])
def test_the_fixtures_serve_every_kind_of_test(project, runner):
    project.makeini(
        "[pytest]\nasyncio_default_fixture_loop_scope = function" if runner == "asyncio" else "[pytest]"
    )
    project.makeconftest("import pytest\n@pytest.fixture\ndef anyio_backend(): return 'asyncio'")
    project.makepyfile(service=SERVICE, test_it=awaited(runner) if runner else PLAIN)
    plugins = ["-p", "haspassed", *(["-p", runner] if runner else [])]
    project.runpytest_subprocess(*plugins, "-W", "error").assert_outcomes(passed=3)


@pytest.mark.usefixtures("with_broker")
async def test_each_test_has_an_exchange_that_goes_with_its_queues_even_after_a_failure(
    project, haspassed_broker
):
    project.makepyfile("""
        import asyncio
        import aio_pika
        import pytest
        from haspassed import Subscriber
        from haspassed.testing import FakeClock

        @pytest.mark.parametrize("passes", [True, False])
        def test_it(haspassed_exchange, passes):
            own = haspassed_exchange
            own.subscribers.add("elsewhere")

            async def main():
                here = Subscriber("here", zone="UTC", store="memory://", simulated=True)
                async with here.lifespan(own.url, exchange=own.exchange):
                    async with FakeClock(broker=own.url, exchange=own.exchange, wait_for="here"):
                        pass
                async with await aio_pika.connect(own.url) as connection:
                    channel = await connection.channel()
                    await channel.declare_queue(f"{own.exchange}.here", passive=True)
                    await channel.declare_queue(f"{own.exchange}.elsewhere", durable=True)
                    await channel.declare_queue(f"{own.exchange}:lease", durable=True)

            asyncio.run(main())
            print(own.exchange, file=open("exchanges", "a"))
            assert passes
    """)
    result = project.runpytest_subprocess("-p", "haspassed")
    result.assert_outcomes(passed=1, failed=1)
    assert haspassed_broker not in result.stdout.str()  # it holds the password
    exchanges = set((project.path / "exchanges").read_text().split())
    assert len(exchanges) == 2
    async with await aio_pika.connect(haspassed_broker) as connection:
        for exchange in exchanges:
            with pytest.raises(ChannelNotFoundEntity):
                await (await connection.channel()).get_exchange(exchange)
            for queue in ".here", ".elsewhere", ":lease":
                with pytest.raises(ChannelNotFoundEntity):
                    await (await connection.channel()).get_queue(exchange + queue)


def test_it_is_found_by_its_entry_point_and_imports_no_haspassed(pytester):
    pytester.makepyfile("""
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.get_plugin("haspassed").fake_clock
            assert not {"haspassed", "aio_pika", "sqlalchemy"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.parametrize(("ci", "outcome"), [("", "skipped"), ("true", "errors")])
def test_with_no_broker_to_be_had_a_test_skips_except_in_ci(project, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.delenv("HASPASSED_TEST_BROKER", raising=False)
    project.makepyfile("""
        from haspassed.testing import broker

        broker.docker_runs = broker.find_server = lambda: None

        def test_it(haspassed_exchange): ...
    """)
    result = project.runpytest_subprocess("-p", "haspassed", "-rs")
    result.assert_outcomes(**{outcome: 1})
    result.stdout.fnmatch_lines(["*set HASPASSED_TEST_BROKER*"])
