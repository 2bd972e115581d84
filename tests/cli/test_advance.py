import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from haspassed.testing.node import free_port
from tests.support.processes import HASPASSED, clean_environment, haspassed, until
from tests.testing.test_through_the_broker import START, Services, days, ticks_of


@pytest.fixture
def services(haspassed_exchange, spawn, tmp_path):
    return Services(haspassed_exchange, spawn, tmp_path)


def complaint(result, status):
    assert (result.returncode, result.stdout) == (status, "")
    [line] = result.stderr.splitlines()
    return line


def test_it_moves_subscribers_resumes_and_says_what_failed(services):
    services.start("daily")
    flags = [*services.flags, "--wait-for", "daily"]
    first = haspassed("advance", "2d", *flags, "--start", START)
    assert (first.returncode, first.stderr) == (0, "")
    assert first.stdout == f"time went from {START} to 2027-03-27T15:00:00Z\n"
    assert services.journal == days("03-26", "03-27")

    services.broken.touch()
    assert complaint(haspassed("advance", "2d", *flags), 1) == (
        "haspassed: daily: 'day' failed at 2027-03-28T00:00:00Z: RuntimeError: the ledger is locked"
    )
    services.broken.unlink()
    resumed = haspassed("advance", "1d", *flags)
    assert resumed.stdout == "time went from 2027-03-28T00:00:00Z to 2027-03-29T00:00:00Z\n"
    assert services.journal == days("03-26", "03-27", "03-28", "03-29")
    assert "in the past of daily" in complaint(haspassed("advance", "1d", *flags, "--start", START), 2)


async def test_it_publishes_the_chosen_units_and_zones(services):
    async with services.plain_client() as take:
        choice = ["--units", "day, week", "--zone", "Asia/Tokyo"]
        assert haspassed("advance", "3d", *services.flags, "--start", START, *choice).returncode == 0
        assert [tick["id"] for tick in ticks_of(await take())] == [
            "simulated/day/Asia/Tokyo/2027-03-26T15:00:00Z",
            "simulated/day/Asia/Tokyo/2027-03-27T15:00:00Z",
            "simulated/day/Asia/Tokyo/2027-03-28T15:00:00Z",
            "simulated/week/Asia/Tokyo/2027-03-28T15:00:00Z",
        ]


def test_a_terminal_gets_a_progress_bar(services):
    services.start("orders")
    command = [
        *HASPASSED,
        "advance",
        "21d",
        *services.flags,
        "--start",
        START,
        "--wait-for",
        "orders,parcels",
    ]
    services.start("parcels")
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        command, env=clean_environment(), stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # Linux's end of file on a terminal
            while chunk := os.read(screen, 4096):
                drawn += chunk
        os.close(screen)
        assert process.stdout.read() == f"time went from {START} to 2027-04-15T15:00:00Z\n".encode()
    shown = [int(percent) for percent in re.findall(rb"(\d+)%", drawn)]
    assert shown == sorted(shown)
    assert (shown[0], shown[-1]) == (0, 100)
    assert len(set(shown)) > 2
    assert b"2027-04-15T15:00:00Z" in drawn


async def test_ctrl_c_ends_it_quietly(services, spawn):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job hands on that it is ignored
    services.start("daily")
    advancing = spawn(
        *HASPASSED, "advance", "9000d", *services.flags, "--start", START, "--wait-for", "daily"
    )
    await until(lambda: services.journal)
    advancing.popen.send_signal(signal.SIGINT)
    assert (advancing.popen.wait(30), advancing.log.strip()) == (130, "")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["soon"], 2, "soon"),
        (["1d", "--start", "2027-03-25T15:00:00"], 2, "offset"),
        (["1d", "--units", "dya"], 2, "did you mean 'day'"),
        (["1d", "--wait-for", "billing", "--timeout", "1"], 1, "from billing"),
    ],
)
def test_a_mistake_is_one_line(services, arguments, status, cause):
    assert cause in complaint(haspassed("advance", *arguments, *services.flags), status)


def test_an_exchange_that_the_broker_forbids_is_one_line(haspassed_broker):
    result = haspassed("advance", "1d", "--broker", haspassed_broker, "--exchange", "amq.reserved")
    assert "refused" in complaint(result, 2)


def test_a_broker_that_is_down_is_one_line_without_the_password():
    line = complaint(haspassed("advance", "1d", "--broker", f"amqp://me:s3cret@127.0.0.1:{free_port()}"), 1)
    assert "cannot reach" in line
    assert "s3cret" not in line
