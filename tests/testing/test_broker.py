"""The container is not covered: that takes a Docker engine, and these tests point Docker at none."""

import asyncio
import socket
import sys
import tempfile
from urllib.parse import urlsplit

import aio_pika
import pytest

from haspassed.testing import NoBroker, rabbitmq_broker
from haspassed.testing.node import find_server
from tests.support.needs import need
from tests.support.processes import until


@pytest.fixture(autouse=True)
def nothing_given_and_no_docker(monkeypatch, tmp_path):
    monkeypatch.delenv("HASPASSED_TEST_BROKER", raising=False)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


@pytest.fixture
def no_server(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("haspassed.testing.node._DEBIAN", tmp_path / "none")


def test_a_given_url_beats_the_variable(monkeypatch, no_server):
    monkeypatch.setenv("HASPASSED_TEST_BROKER", "amqp://variable\r")
    with rabbitmq_broker("amqp://given") as given, rabbitmq_broker() as variable:
        assert (given, variable) == ("amqp://given", "amqp://variable")


@pytest.mark.parametrize("missing", [None, "docker.errors", "testcontainers.core.docker_client"])
def test_with_nothing_to_be_had_it_names_the_three_ways(monkeypatch, no_server, missing):
    monkeypatch.setenv("HASPASSED_TEST_BROKER", " ")
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    ways = r"HASPASSED_TEST_BROKER.*`docker` extra.*rabbitmq-server"
    with pytest.raises(NoBroker, match=ways), rabbitmq_broker():
        pass


@pytest.fixture
def folders(monkeypatch, tmp_path):
    """Where a private node's folder goes."""
    (folder := tmp_path / "nodes").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_private_node_carries_a_message_and_is_gone_after_a_failed_test(folders):
    need(find_server(), "rabbitmq-server")
    ports = []

    async def send_and_get(url):
        async with await aio_pika.connect(url) as connection:
            channel = await connection.channel()
            queue = await channel.declare_queue(exclusive=True)
            await channel.default_exchange.publish(aio_pika.Message(b"tick"), queue.name)
            return (await queue.get()).body

    def failing_test():
        with rabbitmq_broker() as url:
            ports.append(urlsplit(url).port)
            assert urlsplit(url).hostname == "127.0.0.1"
            assert asyncio.run(send_and_get(url)) == b"tick"
            assert len(list(folders.iterdir())) == 1
            raise LookupError("the test's own")

    with pytest.raises(LookupError, match="the test's own"):
        failing_test()
    assert list(folders.iterdir()) == []
    asyncio.run(until(lambda: is_closed(ports[0])))


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_server_that_cannot_start_is_reported_with_its_own_words(folders, no_server, tmp_path):
    for name, script in ("epmd", "exit 0"), ("rabbitmq-server", "echo no Erlang here; exit 1"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    with pytest.raises(RuntimeError, match="did not start:\nno Erlang here"), rabbitmq_broker():
        pass
    assert list(folders.iterdir()) == []
