"""Things that happen to the broker's queues and exchange under a clock."""

import asyncio
import time

import pytest

from tests.support.clocks import SetTime, running_clock, sample
from tests.support.processes import until


@pytest.fixture
def now():
    return SetTime("2027-01-01T00:00:59.9Z")


async def reach(now, listener, minute):
    now.set(f"2027-01-01T00:{minute:02}:00Z")
    await listener.hear_through(now.seconds)


async def test_a_full_queue_does_not_stop_time_for_the_others(own, listener, now, caplog):
    arguments = {"x-max-length": 1, "x-overflow": "reject-publish"}
    full = await listener.channel.declare_queue(exclusive=True, arguments=arguments)
    await full.bind(own.exchange, "#")
    async with running_clock(own, now) as clock:
        for minute in 1, 2, 3:
            await reach(now, listener, minute)
        await until(lambda: sample(clock, "nacks_total") == 2)
        assert (clock.not_ready(), sample(clock, "reconnects_total")) == (None, 0)
    listener.assert_tiled()
    assert "a queue is full" in caplog.text


@pytest.mark.long
async def test_a_memory_alarm_is_reported_and_waited_out(private_node, own, listener, start_clock, caplog):
    async with running_clock(own, time.time, units=["second"]) as clock:
        await listener.hear_the_present()
        await asyncio.to_thread(private_node.control, "set_vm_memory_high_watermark", "0")
        try:
            standby = start_clock()
            await until(lambda: "memory or disk alarm" in (clock.not_ready() or ""))
            assert "memory or disk alarm" in caplog.text
            await until(lambda: "memory or disk alarm" in standby.log)
            assert await asyncio.to_thread(standby.terminate) == 0
            assert "Traceback" not in standby.log
        finally:
            await asyncio.to_thread(private_node.control, "set_vm_memory_high_watermark", "0.6")
        await listener.hear_the_present()
        await until(lambda: clock.not_ready() is None)
        assert (sample(clock, "reconnects_total"), sample(clock, "unconfirmed_total")) == (0, 0)
    listener.assert_tiled()


async def test_a_queue_that_never_confirms_does_not_stop_time(private_node, own, listener, now):
    stuck = await listener.channel.declare_queue(f"{own.exchange}-stuck", durable=True)
    await stuck.bind(own.exchange, "#")
    # A suspended queue takes messages and says nothing, as one does that has lost its majority.
    process = (
        f'amqqueue:get_pid(element(2, rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{stuck}">>))))'
    )
    await asyncio.to_thread(private_node.control, "eval", f"sys:suspend({process}).")
    try:
        async with running_clock(own, now) as clock:
            await reach(now, listener, 1)
            await reach(now, listener, 2)
            assert (sample(clock, "unconfirmed_total"), sample(clock, "reconnects_total")) == (1, 0)
            await asyncio.to_thread(private_node.control, "eval", f"sys:resume({process}).")
    finally:
        await stuck.delete(if_unused=False, if_empty=False)
    listener.assert_tiled()


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("fault", ["purge", "delete"])
async def test_the_cursor_survives_the_loss_of_the_lease_queue(own, listener, now, fault, running):
    async def strike():
        channel = await listener.channel.get_underlay_channel()
        await getattr(channel, f"queue_{fault}")(f"{own.exchange}:lease")

    async with running_clock(own, now) as clock:
        await reach(now, listener, 1)
        await until(lambda: sample(clock, "backlog_ticks") == 0)
        if running:
            await strike()
            await reach(now, listener, 3)
    if not running:
        await strike()
    now.set("2027-01-01T00:05:00Z")
    async with running_clock(own, now):
        await listener.hear_through(now.seconds)
    listener.assert_tiled(repeats=running)
    assert len(set(listener.ids)) == 5


async def test_losing_the_cursor_and_its_copy_is_a_gap_that_the_log_names(own, listener, now, caplog):
    async with running_clock(own, now):
        await reach(now, listener, 1)
    for queue in "lease", "status":
        await listener.channel.queue_delete(f"{own.exchange}:{queue}")
    caplog.clear()
    now.set("2027-01-01T00:04:59.9Z")
    async with running_clock(own, now):
        await reach(now, listener, 5)
    assert listener.ids == [f"minute/UTC/2027-01-01T00:0{minute}:00Z" for minute in (1, 5)]
    assert "a gap" in caplog.text


async def test_a_deleted_exchange_is_made_again(own, listener, now):
    async with running_clock(own, now) as clock:
        await listener.channel.exchange_delete(own.exchange)
        now.set("2027-01-01T00:01:00Z")
        await until(lambda: sample(clock, "ticks_total", series="minute", zone="UTC") == 1)
        assert sample(clock, "reconnects_total") == 1
        await listener.bind()
        await reach(now, listener, 3)
    listener.assert_tiled()


async def test_a_leader_whose_lease_moves_under_an_open_channel_steps_down(own, listener, now, caplog):
    """A healed partition does this. On one node, a consumer of higher priority does it from RabbitMQ 4 on."""
    server = (await listener.channel.get_underlay_channel()).connection.server_properties
    if server["version"].startswith("3."):
        pytest.skip("consumer priorities do not move a lease before RabbitMQ 4")
    async with running_clock(own, now) as clock:
        await reach(now, listener, 1)
        await until(lambda: sample(clock, "backlog_ticks") == 0)
        lease = await listener.channel.get_queue(f"{own.exchange}:lease")
        await lease.consume(asyncio.Queue().put, arguments={"x-priority": 1})
        await reach(now, listener, 2)
        now.set("2027-01-01T00:09:00Z")
        await until(lambda: "no longer this replica's" in caplog.text)
        await listener.flush()
        assert (len(listener.ids), sample(clock, "leader")) == (2, 0)
