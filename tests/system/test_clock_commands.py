"""run, tail and status as their users meet them."""

import asyncio
import json
import os
import re
import socket
import subprocess
import time

import aio_pika
import pytest

from haspassed.recurrence import TZDATA_VERSION
from haspassed.testing.node import free_port
from tests.support.clocks import command, get, running_clock, scrape
from tests.support.listener import assert_tiled, open_channel, seconds
from tests.support.processes import HASPASSED, clean_environment, haspassed, until


async def test_the_routes_and_the_first_logs_of_a_running_clock(start_clock, listener):
    clock = start_clock("--log-format", "json")
    await until(lambda: len(listener.events) > 1)
    first = json.loads(clock.log.splitlines()[0])
    assert re.fullmatch(r"series second in UTC: next at \S+Z", first["message"])
    assert await get(clock.port, "/healthz") == await get(clock.port, "/readyz") == (200, "ok\n")

    metrics = await scrape(clock.port)
    assert all(name.startswith("haspassed_") for name in metrics)
    assert metrics["haspassed_leader"].value == metrics["haspassed_ready"].value == 1
    assert metrics["haspassed_tzdata_info"].labels == {"version": TZDATA_VERSION}
    assert metrics["haspassed_lateness_seconds_count"].value >= 1
    last = metrics["haspassed_last_tick_timestamp_seconds"]
    assert last.labels == {"series": "second", "zone": "UTC"}
    assert seconds(listener.events[0]["time"]) <= last.value <= time.time()


async def test_status_of_a_clock_that_runs_and_then_stops(own):
    nothing = await command("status", own)
    assert (nothing.returncode, "published through  nothing" in nothing.stdout) == (1, True)

    async with running_clock(own, time.time, units=["day"], zones=["Asia/Tokyo"]):
        text, report, rewind = await asyncio.gather(
            command("status", own), command("status", own, "--json"), command("rewind", own)
        )
    assert text.returncode == report.returncode == rewind.returncode == 0
    assert "is running" in text.stdout
    assert "held, 0 standing by" in text.stdout
    assert "nothing to do" in rewind.stdout
    report = json.loads(report.stdout)
    assert time.time() - 120 < seconds(report.pop("published_through")) <= time.time()
    assert report == {
        "running": True,
        "reason": None,
        "leader": True,
        "standbys": 0,
        "series": [{"series": "day", "zone": "Asia/Tokyo", "declaration": "day Asia/Tokyo"}],
    }

    stopped = await command("status", own, "--json")
    assert (stopped.returncode, json.loads(stopped.stdout)["reason"]) == (1, "no clock holds the lease")


async def test_print_needs_no_broker(spawn):
    port = free_port()
    clock = spawn(*HASPASSED, "run", "--print", "--units", "second", "--http", port)
    await until(lambda: clock.output.count("\n") > 1)
    assert await get(port, "/readyz") == (200, "ok\n")
    assert clock.terminate() == 0
    assert_tiled(map(json.loads, clock.output.splitlines()))


async def test_tail_gives_json_lines_and_outlasts_junk_and_a_deleted_exchange(own, spawn):
    tail = spawn(*HASPASSED, "tail", "--broker", own.url, "--exchange", own.exchange)
    await until(lambda: "listening" in tail.log)
    async with open_channel(own.url) as channel:
        await (await channel.get_exchange(own.exchange)).publish(aio_pika.Message(b"junk"), "junk")
        await until(lambda: "skipped one malformed message" in tail.log)
        await channel.exchange_delete(own.exchange)
    async with running_clock(own, time.time, units=["second"]):
        await until(lambda: tail.output.count("\n") > 1)
    assert tail.terminate() == 0
    assert_tiled(map(json.loads, tail.output.splitlines()))


@pytest.mark.parametrize("open_ends", [os.openpty, os.pipe])
async def test_tail_is_readable_on_a_terminal_and_ends_quietly_with_its_pipe(own, open_ends):
    reading, writing = open_ends()
    arguments = [*HASPASSED, "tail", "--broker", own.url, "--exchange", own.exchange]
    tail = subprocess.Popen(arguments, stdout=writing, stderr=subprocess.PIPE, env=clean_environment())
    os.close(writing)
    try:
        async with running_clock(own, time.time, units=["second"], zones=["Asia/Tokyo"]):
            with open(reading) as reader:
                line = await asyncio.to_thread(reader.readline)
            if open_ends is os.openpty:
                assert re.fullmatch(r"\S+ \S+\+09:00  second-has-passed +Asia/Tokyo  #\d+\n", line)
            else:
                assert json.loads(line)["type"] == "second-has-passed"
                await until(lambda: tail.poll() is not None)
                assert [b"listening" in line for line in tail.stderr] == [True]
                assert tail.returncode == 0
    finally:
        tail.kill()
        tail.communicate()


async def test_amqps_with_a_private_ca(private_node, certificates, start_clock, listener):
    url = f"amqps://guest:guest@127.0.0.1:{private_node.tls_port}/"
    clock = start_clock(url=f"{url}?cafile={certificates}/ca.pem")
    untrusting = await asyncio.to_thread(haspassed, "run", "--broker", url)
    assert_refused(untrusting, "is not trusted")
    await until(lambda: len(listener.events) > 1)
    listener.assert_tiled()
    assert clock.terminate() == 0


def assert_refused(done, cause, status=2):
    (line,) = [line for line in done.stderr.splitlines() if " INFO " not in line]
    assert line.startswith("haspassed: ")
    assert cause in line
    assert "guest:guest" not in done.stderr
    assert "hunter2" not in done.stderr
    assert (done.returncode, done.stdout) == (status, "")


@pytest.mark.parametrize("name", ["run", "tail", "status"])
def test_a_wrong_password_is_one_line(private_node, name):
    url = private_node.url.replace(":guest@", ":hunter2@")
    assert_refused(haspassed(name, "--broker", url), "refused the user name or password")


def test_a_missing_virtual_host_is_one_line(private_node):
    assert_refused(haspassed("run", "--broker", f"{private_node.url}nowhere"), "virtual host 'nowhere'")


async def test_an_exchange_of_another_type_is_one_line(own):
    async with open_channel(own.url) as channel:
        await channel.declare_exchange(own.exchange, "fanout", durable=True)
    assert_refused(await command("run", own), f"{own.exchange!r} exists and is not a durable topic exchange")


async def test_a_lease_queue_of_another_kind_is_one_line(own):
    async with open_channel(own.url) as channel:
        await channel.declare_queue(f"{own.exchange}:lease", durable=True)
    assert_refused(await command("run", own), f"{own.exchange}:lease")


async def test_a_checkpoint_of_a_newer_version_is_one_line(own):
    async with running_clock(own, time.time):
        pass
    async with open_channel(own.url) as channel:
        newer = aio_pika.Message(b'{"version":2}', type="checkpoint")
        await channel.default_exchange.publish(newer, f"{own.exchange}:lease")
    assert_refused(await command("run", own, "--units", "minute"), "has version 2, not 1: upgrade haspassed")


async def test_other_mistakes_are_one_line(own):
    assert_refused(await command("rewind", own), "no clock has run")
    assert_refused(await command("run", own, "--max-catch-up", "0s"), "--max-catch-up is zero")
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_refused(await command("run", own, "--http", address), f"cannot listen on {address}")
        assert_refused(haspassed("status", "--broker", f"amqp://ann:hunter2@{address}"), "cannot reach", 1)
