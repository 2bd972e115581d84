"""A broker's name with several addresses, of which the first is no use."""

import asyncio
import socket
from contextlib import ExitStack

import pytest
from yarl import URL

from haspassed.rabbitmq.connection import Broker


@pytest.fixture
def dead():
    with socket.socket() as node:
        node.bind(("127.0.0.1", 0))
        yield node


@pytest.fixture
def broker(haspassed_broker, dead, monkeypatch):
    url, resolve = URL(haspassed_broker), socket.getaddrinfo

    def both(host, port, *details):
        assert host == "cluster.invalid"
        return resolve(*dead.getsockname(), *details) + resolve(url.host, port, *details)

    monkeypatch.setattr(socket, "getaddrinfo", both)
    return Broker(str(url.with_host("cluster.invalid")), "haspassed")


async def connects(broker):
    async with broker.connect("test") as connection:
        return not connection.is_closed


async def test_a_node_that_refuses_is_passed_over(broker):
    assert await connects(broker)


async def test_a_node_that_is_silent_is_passed_over(broker, dead):
    dead.listen(0)
    with ExitStack() as stack:
        for _ in range(3):  # once its backlog is full, the kernel answers nobody
            caller = stack.enter_context(socket.socket())
            caller.setblocking(False)
            caller.connect_ex(dead.getsockname())
        assert await connects(broker)


async def test_a_node_that_answers_and_then_fails_is_tried_last(broker, dead):
    async with await asyncio.start_server(lambda _, writer: writer.close(), sock=dead):
        with pytest.raises(ConnectionError, match="cannot reach"):
            await connects(broker)
        assert await connects(broker)
