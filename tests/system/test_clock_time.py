"""The clock on a real broker, with a host time that the test sets."""

import asyncio
import time
from datetime import timedelta

import pytest

from haspassed.recurrence import format_instant
from tests.support.clocks import SetTime, command, running_clock, sample
from tests.support.listener import open_channel, seconds
from tests.support.processes import until


async def advance(now, listener, text):
    now.set(text)
    await listener.hear_through(now.seconds)
    await listener.flush()


async def test_midnights_and_both_clock_changes_tile_the_time_line(own, listener):
    # London goes from 01:00 to 02:00 on 28 March 2027, and from 02:00 to 01:00 on 31 October.
    now = SetTime("2027-03-27T23:59:59.9Z")
    settings = {"units": ["day", "hour"], "zones": ["Europe/London"], "named": [("books", "Daily at 01:30")]}
    async with running_clock(own, now, max_catch_up=timedelta(365), **settings):
        await advance(now, listener, "2027-03-28T00:00:00Z")
        assert listener.ids == [f"{unit}/Europe/London/2027-03-28T00:00:00Z" for unit in ("hour", "day")]
        await advance(now, listener, "2027-11-01T00:00:00Z")

    listener.assert_tiled()
    ticks = [event["data"] for event in listener.events]
    for date, hours, books in ("2027-03-28", 23, "01:00"), ("2027-10-31", 25, "00:30"):
        (day,) = [tick for tick in ticks if (tick["series"], tick["date"]) == ("day", date)]
        within = [tick for tick in ticks if day["start"] < tick["end"] <= day["end"]]
        assert seconds(day["end"]) - seconds(day["start"]) == hours * 3600
        assert sum(tick["series"] == "hour" for tick in within) == hours
        assert [tick["end"] for tick in within if tick["series"] == "books"] == [f"{date}T{books}:00Z"]
    message = listener.messages[1]
    assert (message.routing_key, message.message_id) == ("day-has-passed.Europe/London", listener.ids[1])
    assert (message.content_type, message.delivery_mode) == ("application/cloudevents+json", 2)


async def test_timers_that_fire_before_the_boundary_publish_nothing(own, listener):
    now = SetTime("2027-01-01T00:00:59.999Z")
    async with running_clock(own, now):
        now.set("2027-01-01T00:00:59.999Z")
        await now.acted_on()
        await listener.flush()
        assert listener.ids == []
        await advance(now, listener, "2027-01-01T00:01:00Z")
    assert listener.ids == ["minute/UTC/2027-01-01T00:01:00Z"]


async def test_a_host_that_steps_back_repeats_nothing_and_is_waited_for(own, listener):
    now = SetTime("2027-01-01T00:00:59.9Z")
    async with running_clock(own, now) as clock:
        await advance(now, listener, "2027-01-01T00:02:00Z")
        now.set("2026-12-31T23:00:00Z")
        assert "in the future" in await until(clock.not_ready)
        await advance(now, listener, "2027-01-01T00:03:00Z")
        assert clock.not_ready() is None
    listener.assert_tiled()
    assert len(listener.ids) == 3


async def test_a_clock_too_far_behind_holds_until_it_is_allowed_to_catch_up(own, listener, caplog):
    now = SetTime("2027-01-01T00:00:00Z")
    async with running_clock(own, now):
        pass
    now.set("2027-01-02T00:00:01Z")
    async with running_clock(own, now, max_catch_up=timedelta(days=1)) as clock:
        await now.acted_on()
        await listener.flush()
        assert listener.ids == []
        assert "--max-catch-up (1d)" in clock.not_ready()
        assert caplog.text.count("restart with a larger --max-catch-up") == 1
        assert (sample(clock, "backlog_ticks"), sample(clock, "ready")) == (1440, 0)
    async with running_clock(own, now, max_catch_up=timedelta(days=2)):
        await listener.hear_through(seconds("2027-01-02T00:00:00Z"))
    listener.assert_tiled()
    assert len(listener.ids) == 1440


async def test_an_idle_clock_never_falls_behind_a_short_max_catch_up(own):
    async with running_clock(own, time.time, units=["year"], max_catch_up=timedelta(seconds=3)) as clock:
        await asyncio.sleep(5.5)
        assert clock.not_ready() is None


async def test_a_stop_in_the_middle_of_catching_up_repeats_nothing(own, listener):
    now = SetTime("2027-01-01T00:00:59.9Z")
    async with running_clock(own, now):
        now.set("2027-01-30T00:00:00Z")
        await until(lambda: listener.events)
    await listener.flush()
    assert len(listener.events) < 29 * 1440
    now.set(listener.events[-1]["time"])
    async with running_clock(own, now):
        await advance(now, listener, format_instant(int(now.seconds) + 60))
    listener.assert_tiled()


@pytest.mark.parametrize("while_running", [True, False])
async def test_rewind_brings_a_future_cursor_back(own, listener, while_running):
    async def rewind():
        report = await command("status", own)
        assert report.returncode == 1
        assert ("in the future" if while_running else "no clock holds the lease") in report.stdout
        assert (await command("rewind", own)).stdout.startswith("rewound the cursor from")

    async with running_clock(own, lambda: time.time() + 86400, units=["year"]):
        pass
    if not while_running:
        await listener.channel.queue_delete(f"{own.exchange}:lease")  # the copy is enough
        await rewind()
    async with running_clock(own, time.time, units=["second"]) as clock:
        if while_running:
            assert "haspassed rewind" in await until(clock.not_ready)
            await rewind()
        await until(lambda: len(listener.events) > 1)
        assert clock.not_ready() is None
    listener.assert_tiled()
    listener.assert_none_early()


async def test_rewind_from_a_slow_host_leaves_a_healthy_clock_alone(own):
    async with running_clock(own, lambda: time.time() + 60, units=["year"]):
        done = await command("rewind", own)
    assert (done.returncode, "disagree" in done.stderr) == (2, True)


async def test_a_reader_that_hides_the_cursors_copy_is_waited_for(own, listener):
    now = SetTime("2027-01-01T00:00:00Z")
    async with running_clock(own, now):
        await advance(now, listener, "2027-01-01T00:01:00Z")
    now.set("2027-01-01T00:05:00Z")

    async def hide():
        async with open_channel(own.url) as reader:
            status = await reader.get_queue(f"{own.exchange}:status")
            while await status.get(fail=False):
                pass
            await reader.queue_delete(f"{own.exchange}:lease")
            hidden.set()
            await asyncio.sleep(3)

    hidden = asyncio.Event()
    hiding = asyncio.create_task(hide())
    await hidden.wait()
    async with running_clock(own, now):
        await advance(now, listener, "2027-01-01T00:06:00Z")
    await hiding
    listener.assert_tiled()


async def test_a_named_series_cannot_change_even_after_it_was_dropped(own):
    now = SetTime("2027-01-01T00:00:00Z")
    for named in [("payroll", "0 9 25 * *")], []:
        async with running_clock(own, now, named=named):
            pass
    async with running_clock(own, now):
        standby = await command("run", own, "--series", "payroll=0 9 26 * *")
    assert standby.returncode == 2
    assert "series 'payroll' was declared as" in standby.stderr.splitlines()[-1]

    async with running_clock(own, now, named=[("payroll", "0  9 25 * * ")]):
        pass


async def test_a_finite_series_ends_and_the_clock_goes_on(own, listener, caplog):
    caplog.set_level("INFO", "haspassed")
    now = SetTime("2027-01-01T08:59:59.9Z")
    named = [("trial", "DTSTART:20270101T090000Z\nRRULE:FREQ=DAILY;COUNT=3")]
    async with running_clock(own, now, units=[], named=named):
        await advance(now, listener, "2027-01-03T09:00:00Z")
    now.set("2027-01-09T00:00:00Z")
    async with running_clock(own, now, units=[], named=named) as clock:
        await now.acted_on()
        assert clock.not_ready() is None
    await listener.flush()
    listener.assert_tiled()
    assert [event["data"]["sequence"] for event in listener.events] == [1, 2, 3]
    assert "series trial in UTC: it has ended" in caplog.text
