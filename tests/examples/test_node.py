import json
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import aio_pika
import pytest

from haspassed import Subscriber
from haspassed.events.encoding import encode_tick
from haspassed.events.progress import decode_report
from haspassed.events.series import Timeline, choose_series
from haspassed.testing import FakeClock, Faults
from tests.support.needs import need
from tests.support.processes import clean_environment, until

NODE = Path(__file__).parents[2] / "examples/node"
LONDON = "Europe/London"


@pytest.fixture
def start(haspassed_exchange, spawn, tmp_path):
    node = need(shutil.which("node"), "Node.js")
    need((NODE / "node_modules").is_dir(), "`npm install` in examples/node")
    haspassed_exchange.subscribers.add("trials")
    settings = {"HASPASSED_BROKER": haspassed_exchange.url, "HASPASSED_EXCHANGE": haspassed_exchange.exchange}
    return lambda **more: spawn(node, NODE / "trials.js", env=settings | more, cwd=tmp_path)


def clock(own, *wait_for, **options):
    return FakeClock(broker=own.url, exchange=own.exchange, wait_for=wait_for, zone=LONDON, **options)


def test_it_is_fast_forwarded_and_stays_exact_through_faults_and_a_kill(haspassed_exchange, start, tmp_path):
    def counted():
        return json.loads((tmp_path / "trials.json").read_text())["data"]["days"]

    first = start(HASPASSED_SIMULATED="true")
    with clock(haspassed_exchange, "trials", start="2027-03-25T15:00:00Z") as fake:
        fake.advance_sync(days=10)
        assert counted() == 10
    first.kill()

    second = start(HASPASSED_SIMULATED="true")
    faults = Faults(seed=1, double=0.3, drop=0.3, reorder=0.3)
    with clock(haspassed_exchange, "trials", faults=faults) as fake:
        assert fake.now == datetime(2027, 4, 4, 15, tzinfo=UTC)
        fake.advance_sync(days=60)
    with clock(haspassed_exchange, "trials") as fake:
        fake.advance_sync(days=1)  # makes up for the last, if that was dropped
        fake.outage_sync(days=9)
    assert counted() == 80
    assert len(second.output.splitlines()) < 70  # some ticks did count for several


async def test_on_the_real_clock_it_ignores_simulated_ticks_and_rubbish(haspassed_exchange, start):
    consumer = start()
    await until(lambda: "listening" in consumer.log)
    async with clock(haspassed_exchange, start="2027-03-25T15:00:00Z") as fake:
        await fake.advance(days=3)
    real = [encode_tick(tick).body for tick in Timeline(choose_series(["day"], [LONDON]), 0).take(3 * 86400)]
    async with await aio_pika.connect(haspassed_exchange.url) as connection:
        exchange = await (await connection.channel()).get_exchange(haspassed_exchange.exchange)
        reports = await (await connection.channel()).declare_queue(exclusive=True)
        await reports.bind(f"{haspassed_exchange.exchange}:events", "haspassed:progress:trials")
        for body in b"rubbish", b"null", real[0], real[0], real[2]:
            await exchange.publish(aio_pika.Message(body), f"day-has-passed.{LONDON}")
        report = decode_report((await until(lambda: reports.get(fail=False))).body)
        assert report.done_before == datetime(1970, 1, 2, 23, tzinfo=UTC)
    await until(lambda: consumer.output.count("\n") >= 2)
    assert consumer.output == "1970-01-01 has passed: 1 in all\n1970-01-03 has passed: 3 in all\n"


def test_its_own_test_passes(start, haspassed_broker):
    environment = clean_environment(HASPASSED_BROKER=haspassed_broker)
    done = subprocess.run(["npm", "test"], cwd=NODE, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_it_trades_events_with_a_python_service(haspassed_exchange, start):
    own, ended = haspassed_exchange, []
    shop = Subscriber("shop", zone=LONDON, store="memory://", simulated=True)
    shop.on_event("trial-ended", name="write")(lambda event: ended.append((event.subject, event.time)))
    start(HASPASSED_SIMULATED="true")
    async with (
        shop.lifespan(own.url, exchange=own.exchange),
        clock(own, "trials", "shop", start="2027-03-20T15:00:00Z") as fake,
    ):
        await shop.publish("signed-up", {"customer": "c1"})
        await fake.advance(days=15)
    assert ended == [("c1", datetime(2027, 4, 2, 23, tzinfo=UTC))]
