import asyncio
import sys
import time
from datetime import UTC, datetime

import pytest

from haspassed import DayHasPassed, Subscriber, host
from haspassed.testing import FakeClock, HandlerFailed

START = "2127-03-25T15:00:00Z"


def is_real(seconds):
    return seconds < datetime(2100, 1, 1, tzinfo=UTC).timestamp()


@pytest.fixture
def policies():
    return Subscriber("policies", zone="UTC", store="memory://", simulated=True)


async def test_handlers_and_the_test_see_the_clocks_time(policies):
    seen = []
    policies.on(DayHasPassed, name="day")(lambda tick: seen.append(datetime.now(UTC) - tick.end))
    async with FakeClock(policies, start=START, patch_time=True) as clock:
        assert datetime.now(UTC) == datetime.fromisoformat(START)
        await clock.advance(days=3)
        assert time.time() == clock.now.timestamp()
    assert [each.total_seconds() for each in seen] == [0, 0, 0]
    assert is_real(time.time())


async def test_timeouts_and_the_hosts_time_stay_real(policies):
    @policies.on(DayHasPassed, timeout=0.05)
    async def hang(tick):
        await asyncio.sleep(60)

    async with FakeClock(policies, start=START, patch_time=True) as clock:
        before = host.now()
        with pytest.raises(HandlerFailed, match="timeout"):
            await clock.advance(days=1)
        assert is_real(before)
        assert 0.05 <= host.now() - before < 60


async def test_through_the_broker(policies, haspassed_exchange):
    url, exchange, seen = haspassed_exchange.url, haspassed_exchange.exchange, []
    policies.on(DayHasPassed, name="day")(lambda tick: seen.append(datetime.now(UTC) == tick.end))
    clock = FakeClock(broker=url, exchange=exchange, wait_for="policies", start=START, patch_time=True)
    async with policies.lifespan(url, exchange=exchange), clock:
        await clock.advance(days=3)
    assert seen == [True] * 3


async def test_a_failed_entry_leaves_time_alone(policies, sqlite_url):
    @policies.countdown("expiry")
    def expire(due):
        raise RuntimeError("no")

    async with FakeClock(policies, start=START, store=sqlite_url):
        await expire.start("p1", at=START)
    with pytest.raises(HandlerFailed):
        await FakeClock(policies, store=sqlite_url, patch_time=True).__aenter__()
    assert is_real(time.time())


def test_without_the_extra_it_says_what_to_install(policies, monkeypatch):
    monkeypatch.setitem(sys.modules, "time_machine", None)
    with pytest.raises(ValueError, match="`patch-time` extra"):
        FakeClock(policies, patch_time=True).__enter__()


def test_the_fixture_leaks_nothing_from_a_failed_test(pytester):
    pytester.makepyfile(f"""
        from datetime import date

        def test_fails(fake_clock):
            fake_clock(start="{START}", patch_time=True).advance_sync(days=366)
            raise RuntimeError(date.today().year)

        def test_next():
            assert date.today().year < 2100
    """)
    result = pytester.runpytest("-p", "no:asyncio", "-p", "no:django")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["*RuntimeError: 2128"])
