"""A host whose time leaps under a running clock."""

import time
from datetime import timedelta

import pytest

from haspassed import host
from tests.chaos.replica import Host, find_faketime
from tests.support.clocks import SetTime, command, get, running_clock, sample
from tests.support.needs import need
from tests.support.processes import until

START = "2027-01-01T00:00:59.9Z"
LEAPT = "2027-01-01T01:00:59.9Z"


@pytest.fixture
def up():
    """The time since the boot."""
    return SetTime(START)


@pytest.fixture
def replica(own, up):
    return lambda now, **options: running_clock(
        own, now, accept_leap_after=timedelta(minutes=15), since_boot=up, **options
    )


async def test_a_leap_is_published_only_once_it_has_stood(replica, up, listener):
    now = SetTime(START)
    async with replica(now) as clock:
        now.set(LEAPT)
        assert "leapt 1h ahead" in await until(clock.not_ready)
        up.seconds += 899
        now.set("2027-01-01T01:15:58.9Z")
        await now.acted_on()
        await listener.flush()
        assert listener.ids == []
        up.seconds += 2
        now.set("2027-01-01T01:16:00.9Z")
        await listener.hear_through(int(now.seconds))
        assert clock.not_ready() is None
    listener.assert_tiled()
    assert len(listener.ids) == 76


@pytest.mark.parametrize("is_rebooted", [False, True])
async def test_a_restart_on_the_same_boot_still_sees_a_leap(replica, listener, monkeypatch, is_rebooted):
    now = SetTime("2027-01-01T00:00:59Z")
    monkeypatch.setattr(host, "boot_id", lambda: "first")
    async with replica(now):
        now.seconds += 1
        await listener.hear_through(now.seconds)
    now.set(LEAPT)
    monkeypatch.setattr(host, "boot_id", lambda: "second" if is_rebooted else "first")
    async with replica(now) as clock:
        if is_rebooted:
            await listener.hear_through(now.seconds - 60)
        else:
            assert "leapt 1h ahead" in await until(clock.not_ready)
            await now.acted_on()
        await listener.flush()
    assert len(listener.ids) == (60 if is_rebooted else 1)


@pytest.mark.parametrize("wrong", [LEAPT, "2026-12-31T00:00:00Z", "2029-01-01T00:00:00Z"])
async def test_a_holding_leader_hands_over_to_a_standby_with_the_right_time(replica, listener, wrong):
    wrong_host, right_host = SetTime(START), SetTime(START)
    async with replica(wrong_host) as first, replica(right_host, leads=False) as second:
        wrong_host.set(wrong)
        right_host.set("2027-01-01T00:02:00Z")
        await listener.hear_through(right_host.seconds)
        assert [sample(each, "leader") for each in (first, second)] == [0, 1]
        assert (sample(first, "reconnects_total"), second.not_ready()) == (0, None)
    listener.assert_tiled()
    assert len(listener.ids) == 2


async def test_replicas_that_share_a_leap_all_hold_and_go_on_when_it_is_corrected(replica, listener, caplog):
    now = SetTime(START)
    async with replica(now) as first, replica(now, leads=False) as second:
        now.set(LEAPT)
        await until(lambda: caplog.text.count("holding, because") == 3)
        await now.acted_on()
        assert caplog.text.count("handing the lease") == 2
        assert all("leapt" in each.not_ready() for each in (first, second))
        now.set("2027-01-01T00:02:00Z")
        await listener.hear_through(now.seconds)
    listener.assert_tiled()
    assert len(listener.ids) == 2


async def test_the_command_holds_by_default_and_publishes_nothing_early(own, start_clock, listener, tmp_path):
    need(find_faketime(), "libfaketime")
    host = Host(tmp_path / "error")
    clock = start_clock(env=host.environment)
    await listener.hear_the_present()
    host.set_error(20 * 86400)
    await until(lambda: "holding" in clock.log)
    code, reason = await get(clock.port, "/readyz")
    assert (code, "wait for 15m" in reason) == (503, True)
    status = await command("status", own)
    assert (status.returncode, "leapt 20d ahead" in status.stdout) == (1, True)
    host.set_error(0)
    await listener.hear_through(time.time())
    assert clock.terminate() == 0
    listener.assert_tiled()
    listener.assert_none_early()
