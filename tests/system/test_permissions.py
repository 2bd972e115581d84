"""The permissions of docs/reference/rabbitmq.md, given by the page's own commands."""

import asyncio
import re
import shlex
import time
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiormq.exceptions import ChannelAccessRefused
from yarl import URL

from haspassed import SecondHasPassed, Subscriber
from haspassed.clock.status import read_status
from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.topology import LEASE_ARGUMENTS, STATUS_ARGUMENTS
from haspassed.staging import control
from haspassed.staging.messages import Order
from haspassed.staging.reset import reset
from tests.support.clocks import command, running_clock
from tests.support.listener import open_channel
from tests.support.processes import HASPASSED, until

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/rabbitmq.md"
APP = """
from haspassed import SecondHasPassed, Subscriber

policies = Subscriber("policies", zone="UTC", store="memory://")

@policies.on(SecondHasPassed)
async def show(tick):
    print(tick.id, flush=True)
"""


@pytest.fixture(scope="session")
def users(private_node):
    found, commands = {}, []
    for line in re.findall(r"^rabbitmqctl (set_permissions .*)", PAGE.read_text("utf-8"), re.MULTILINE):
        arguments = shlex.split(line)
        name = arguments[1]
        commands.append(arguments)
        url = private_node.url.replace("guest:guest", f"{name}:password")
        found[name] = SimpleNamespace(url=url, exchange="haspassed")
    add = 'rabbit_auth_backend_internal:add_user(<<"{}">>, <<"password">>, <<"test">>)'.format
    private_node.control("eval", ", ".join(map(add, found)) + ".")  # each call boots an Erlang VM
    for arguments in commands:
        private_node.control(*arguments)
    return SimpleNamespace(**found)


async def test_each_user_can_do_its_job_and_a_subscriber_no_more(users, spawn, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    subscriber = spawn(*HASPASSED, "subscribe", "app:policies", "--broker", users.policies.url, cwd=tmp_path)
    await until(lambda: "no exchange 'haspassed'" in subscriber.log)
    clock = spawn(*HASPASSED, "run", "--units", "second", "--broker", users.clock.url)
    tail = spawn(*HASPASSED, "tail", "--broker", users.operator.url)
    await until(lambda: "second/UTC/" in subscriber.output and "second/UTC/" in tail.output)
    for done in await asyncio.gather(command("status", users.operator), command("rewind", users.clock)):
        assert done.returncode == 0, done.stderr

    forbidden = [
        lambda channel: channel.basic_publish(b"", exchange="haspassed", routing_key="day-has-passed.UTC"),
        lambda channel: channel.exchange_delete("haspassed"),
        lambda channel: channel.queue_declare("haspassed:lease", durable=True, arguments=LEASE_ARGUMENTS),
        lambda channel: channel.basic_publish(b"", routing_key="haspassed:lease"),
        lambda channel: channel.basic_consume("haspassed:lease", print),
        lambda channel: channel.queue_bind("haspassed:lease", "haspassed", "#"),
        lambda channel: channel.queue_purge("haspassed:lease"),
        lambda channel: channel.queue_delete("haspassed:lease"),
        lambda channel: channel.basic_get("haspassed:status"),
        lambda channel: channel.queue_declare("haspassed.billing", durable=True),
    ]
    for attempt in forbidden:
        async with open_channel(users.policies.url) as channel:
            with pytest.raises(ChannelAccessRefused):
                await attempt(await channel.get_underlay_channel())
    assert "trying again" not in clock.log


async def test_events_need_their_own_permissions_which_forge_no_tick(users, caplog):
    billing, policies = (Subscriber(name, zone="UTC", store="memory://") for name in ("billing", "policies"))
    heard = []
    billing.on_event("sold", name="book")(heard.append)
    fire = policies.countdown("key")(lambda due: heard.append(due))
    async with running_clock(users.clock, time.time), billing.lifespan(users.billing.url):
        await billing.publish("sold", 1)
        await until(lambda: heard)
        async with policies.lifespan(users.policies.url):
            await policies.publish("sold", 2)
            await until(lambda: "the events of policies stay in its outbox" in caplog.text)
            await fire.start("goes on", at="2020-01-01T00:00:00Z")
            await policies._runtime.workers.copy().pop().hear(int(time.time()))
            assert (await until(lambda: heard[1:]))[0].key == "goes on"
        for attempt in [
            lambda channel: channel.basic_publish(
                b"", exchange="haspassed", routing_key="day-has-passed.UTC"
            ),
            lambda channel: channel.exchange_bind("haspassed", "haspassed:events", "#"),
            lambda channel: channel.queue_bind("haspassed.policies", "haspassed:events", "#"),
            lambda channel: channel.queue_bind("haspassed:lease", "haspassed:events", "#"),
            lambda channel: channel.basic_publish(b"", routing_key="haspassed.policies"),
        ]:
            async with open_channel(users.billing.url) as channel:
                with pytest.raises(ChannelAccessRefused):
                    await attempt(await channel.get_underlay_channel())


async def test_after_needs_the_permissions_for_events_and_says_so(users, caplog):
    billing, policies = (Subscriber(name, zone="UTC", store="memory://") for name in ("billing", "policies"))
    billing.countdown("close", after=policies)(print)
    policies.countdown("close", after=billing, concurrency=1)(print)
    policies.on(SecondHasPassed, name="second")((ticks := []).append)
    async with (
        running_clock(users.clock, time.time, units=["second"]),
        billing.lifespan(users.billing.url),
        policies.lifespan(users.policies.url),
    ):
        await until(lambda: len(ticks) > 1)
    assert re.findall(r"(\w+) cannot hear of the progress .*ACCESS_REFUSED", caplog.text) == ["policies"]
    assert "trying again" not in caplog.text


async def test_staging_can_be_moved_read_and_reset(users):
    shop, heard = Subscriber("shop", zone="UTC", store="memory://", simulated=True), []
    shop.on_event("sold", name="book")(heard.append)
    broker = Broker(users.staging.url, "staging")
    await control.ask(broker, Order(start=0, by=0))
    async with shop.lifespan(users.shop.url, exchange="staging"):
        await control.ask(broker, Order(by=60, wait_for=["shop"]))
        await shop.publish("sold")
        await control.ask(broker, Order(by=60))
    assert (len(heard), (await control.read(broker)).now) == (1, 120)
    assert (await reset(broker, [shop])).now is None


async def test_an_operator_may_configure_what_status_counts_and_cannot_touch_the_lease(users):
    """On RabbitMQ 4.2.6 and 4.3.0 a passive declare needs what an ordinary one needs everywhere."""
    async with running_clock(users.clock, time.time):
        async with open_channel(users.operator.url) as channel:
            for name in "status", "replicas":
                await channel.declare_queue(f"haspassed:{name}", durable=True, arguments=STATUS_ARGUMENTS)
        for attempt in [
            lambda channel: channel.basic_consume("haspassed:lease", print),
            lambda channel: channel.queue_delete("haspassed:lease"),
            lambda channel: channel.basic_publish(b"", routing_key="haspassed:status"),
            lambda channel: channel.basic_publish(b"", exchange="haspassed"),
        ]:
            async with open_channel(users.operator.url) as channel:
                with pytest.raises(ChannelAccessRefused):
                    await attempt(await channel.get_underlay_channel())


async def test_status_needs_no_right_to_write_and_never_names_the_lease(users):
    async with running_clock(users.clock, time.time):
        pass
    sent = bytearray()
    async with relay(users.operator.url, sent.extend) as url:
        status = await Broker(url, "haspassed").once("test", lambda link: read_status(link, "haspassed"))
    assert status.checkpoint.series == ["minute/UTC"]
    assert set(re.findall(rb"haspassed:(lease|status|replicas)", sent)) == {b"status", b"replicas"}


@asynccontextmanager
async def relay(url, overhear):
    """Another URL for a broker, through which `overhear` gets all that clients send."""

    async def pump(reader, writer, show=lambda _: None):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                show(data)
                writer.write(data)

    async def serve(reader, writer):
        answers, onward = await asyncio.open_connection("127.0.0.1", URL(url).port)
        await asyncio.gather(pump(reader, onward, overhear), pump(answers, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield str(URL(url).with_port(server.sockets[0].getsockname()[1]))


async def test_a_clock_without_its_permissions_says_so_in_one_line(users):
    done = await command("run", users.policies)
    assert done.returncode == 2
    assert "ACCESS_REFUSED" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
