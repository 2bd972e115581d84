"""Orders for simulated time: who may give them, and what becomes of bad ones."""

from haspassed.dashboard.staging import Staging
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import parse_instant, to_seconds
from haspassed.staging import control
from haspassed.staging.messages import Order
from haspassed.testing.node import free_port
from tests.dashboard.helpers import START, make_shop, serving
from tests.support.clocks import running_clock
from tests.support.processes import until

BEGAN = to_seconds(parse_instant(START))


async def test_only_its_own_page_moves_time(haspassed_exchange):
    broker = Broker(haspassed_exchange.url, haspassed_exchange.exchange)
    await control.ask(broker, Order(start=BEGAN, by=0))
    async with serving(make_shop(store="memory://"), staging=(staging := Staging(broker))) as site:
        for headers in (
            {},
            {"Origin": "null"},
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "http://other.example", "Host": "other.example"},
        ):
            assert (await site.post(headers, by="1d"))[0] == 403
        assert "Time on exchange" in await site.text(by="1d")
        for form, cause in [
            ({"by": "a while"}, "is not understood"),
            ({"to": "2027-02-30"}, "does not exist"),
            ({"speed": "fast"}, "is not understood"),
            ({"to": "2027-05-01", "query": "?zone=Londn"}, "did you mean"),
            ({}, "say what to do"),
        ]:
            status, text = await site.post(**form)
            assert (status, cause in text) == (400, True)

        await site.post(speed="60x")
        await until(lambda: not staging.orders)
        assert "The last order was not carried out" in await site.text()
        assert (await control.read(broker)).now == BEGAN

        await site.post(by="1d")
        await until(lambda: not staging.orders)
        text = await site.text()
        assert "Simulated time Fri 26 Mar 2027, 15:00:00 GMT It moves only by jumps." in text
        assert "not carried out" not in text


async def test_a_jump_that_waits_can_be_stopped(haspassed_exchange):
    own, shop = haspassed_exchange, make_shop(store="memory://", simulated=True)
    broker = Broker(own.url, own.exchange)
    async with shop.lifespan(own.url, exchange=own.exchange):
        await control.ask(broker, Order(start=BEGAN, by=0, wait_for=["shop"]))
    async with serving(shop, staging=(staging := Staging(broker))) as site:
        assert " Stop " in (await site.post(by="30d"))[1]
        assert " Stop " not in (await site.post(stop=""))[1]
        assert (staging.orders, (await control.read(broker)).now) == (set(), BEGAN)


async def test_a_real_exchange_has_no_buttons_and_takes_no_order(haspassed_exchange):
    staging = Staging(Broker(haspassed_exchange.url, haspassed_exchange.exchange))
    async with (
        running_clock(haspassed_exchange, lambda: BEGAN),
        serving(make_shop(store="memory://"), staging=staging) as site,
    ):
        assert 'method="post"' not in await site.html()
        status, text = await site.post(by="1d")
    assert (status, "has no staging clock" in text, "not production" in text) == (400, True, False)


async def test_a_broker_that_is_down_is_named_without_its_password():
    staging = Staging(Broker(f"amqp://app:hunter2@127.0.0.1:{free_port()}", "staging"))
    async with serving(make_shop(store="memory://"), staging=staging) as site:
        text = await site.text()
    assert "The broker cannot be read: cannot reach amqp://app@127.0.0.1" in text
    assert "night every day" in text
    assert "hunter2" not in text
