"""haspassed tail"""

import json
import logging
import sys
from contextlib import suppress

import click
from aio_pika.abc import AbstractConnection

from haspassed.cli.logs import start_logging
from haspassed.cli.options import broker_options
from haspassed.cli.output import stream
from haspassed.events.encoding import BadMessage, decode
from haspassed.events.ticks import Tick
from haspassed.masking import printable
from haspassed.rabbitmq.connection import Broker
from haspassed.rabbitmq.inbox import Inbox
from haspassed.rabbitmq.topology import REBIND_AFTER, declare_private, listen_to_all
from haspassed.recurrence import RecurrenceError, find_zone
from haspassed.signals import run_until_signal

log = logging.getLogger("haspassed.tail")


@click.command()
@broker_options()
def tail(broker: str, exchange: str) -> None:
    """Show ticks as they arrive: readable on a terminal, JSON lines when piped.

    \b
    Examples:
      haspassed tail --broker amqp://localhost
      haspassed tail --broker amqp://localhost > ticks.jsonl
    """
    start_logging("info")
    source = Broker(broker, exchange)

    async def listen(connection: AbstractConnection) -> None:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=500)
        queue = await declare_private(channel)
        await listen_to_all(connection, queue, source.exchange)
        inbox = await Inbox.consume(queue)
        log.info("listening to exchange %r on %s", source.exchange, source)
        while True:
            if messages := await inbox.take(REBIND_AFTER):
                for message in messages:
                    _show(message.body)
                await messages[-1].ack(multiple=True)
            else:
                await queue.bind(source.exchange, "#")

    run_until_signal(source.stay_connected("tail", listen))


def _show(body: bytes) -> None:
    try:
        tick = decode(body)
    except BadMessage as error:
        log.warning("skipped one %s", error)
        return
    if isinstance(tick, Tick):
        line = _readable(tick) if sys.stdout.isatty() else json.dumps(json.loads(body), separators=(",", ":"))
        stream(line)


def _readable(tick: Tick) -> str:
    end = tick.end
    with suppress(RecurrenceError):  # the clock may have newer zone rules
        end = end.astimezone(find_zone(tick.zone).tzinfo)
    event = f"{tick.series}-has-passed"
    line = f"{end.isoformat(' ')}  {event:<18} {tick.zone}  #{tick.sequence}"
    return printable(line + ("  (simulated)" if tick.simulated else ""))
