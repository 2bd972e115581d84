"""What running brokers hold. A change here needs a new version and a migration."""

import json
import time

import pytest

from haspassed.rabbitmq import topology
from haspassed.rabbitmq.checkpoint import Checkpoint
from tests.support.clocks import running_clock, sample
from tests.support.listener import open_channel

VERSION_1 = (
    b'{"version":1,"cursor":1798761600,"rewinds":1,"serial":9,"holding":null,"series":["day/UTC"],'
    b'"declarations":{"day/UTC":"day UTC"}}'
)


def test_a_version_1_checkpoint_opens_and_is_written_alike():
    checkpoint = Checkpoint.read(VERSION_1)
    assert (checkpoint.cursor, checkpoint.age, checkpoint.series) == (1798761600, (1, 9), ["day/UTC"])
    assert json.loads(checkpoint.model_dump_json()) == json.loads(VERSION_1) | {"boot": ""}


def test_a_newer_checkpoint_is_refused():
    with pytest.raises(ValueError, match="version 2, not 1: upgrade haspassed"):
        Checkpoint.read(json.dumps(json.loads(VERSION_1) | {"version": 2}).encode())


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"\xff", b'{"version":1}', VERSION_1[:-1]])
def test_a_damaged_checkpoint_is_refused(body):
    with pytest.raises(ValueError, match="cannot be read"):
        Checkpoint.read(body)


def test_queue_names_and_arguments():
    assert topology.clock_queues("time") == ["time:lease", "time:status", "time:replicas"]
    assert topology.subscriber_queue("time", "lease") == "time.lease"
    quorum = {"x-haspassed-version": 1, "x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
    single = quorum | {"x-single-active-consumer": True}
    assert single == topology.LEASE_ARGUMENTS
    assert quorum | {"x-max-length": 1} == topology.STATUS_ARGUMENTS == topology.REPLICAS_ARGUMENTS
    assert single | {"x-max-length": 1000, "x-overflow": "drop-head"} == topology.SUBSCRIBER_ARGUMENTS


async def test_a_queues_version_is_only_a_label_as_the_manual_says(haspassed_exchange):
    own = haspassed_exchange
    async with open_channel(own.url) as channel:
        arguments = topology.LEASE_ARGUMENTS | {"x-haspassed-version": 2}
        await channel.declare_queue(topology.lease_queue(own.exchange), durable=True, arguments=arguments)
    async with running_clock(own, time.time) as clock:
        assert sample(clock, "reconnects_total") == 0
