"""haspassed manage APP retire"""

import click
from aio_pika.abc import AbstractConnection

from haspassed.cli.manage_options import the_subscriber, yes_option
from haspassed.cli.operating import confirm, operating
from haspassed.cli.options import broker_options, json_option
from haspassed.cli.tables import print_json, print_line
from haspassed.names import is_local
from haspassed.rabbitmq import topology
from haspassed.rabbitmq.connection import Broker


@click.command()
@broker_options()
@yes_option
@json_option
def retire(broker: str, exchange: str, yes: bool, as_json: bool) -> None:
    """Delete the subscriber's rows and queues, for good. Stop its replicas first.

    It says what would never run, and asks. With --broker local:// there are no queues.
    """
    subscriber, source = the_subscriber(), None if is_local(broker) else Broker(broker, exchange)
    kinds = topology.subscriber_queue, topology.events_queue
    queues = [kind(source.exchange, subscriber.name) for kind in kinds] if source else []

    async def look(connection: AbstractConnection) -> dict[str, int]:
        found = {
            name: each for name in queues if (each := await topology.find_queue(connection, name)) is not None
        }
        if any(each.consumer_count for each in found.values()):
            raise ValueError(f"a replica of {subscriber.name!r} is connected to the broker: stop it first")
        return {name: each.message_count or 0 for name, each in found.items()}

    async def delete(connection: AbstractConnection) -> None:
        channel = await connection.channel()
        for name in await look(connection):
            await channel.queue_delete(name)

    with operating(subscriber) as (operator, loop):
        loop.run(operator.check_store())
        work = loop.run(operator.retire(really=False))
        messages = loop.run(source.once("retire", look)) if source else {}
        if queues and (events := messages.get(queues[1])):
            work[queues[1]] = events
        lost = ", ".join(f"{count:,} of {name!r}" for name, count in work.items())
        rest = f"this work would never run: {lost}" if lost else "no work is waiting"
        if not yes:
            what = " and the queues " + " and ".join(messages) if messages else ""
            confirm(f"this deletes all rows of {subscriber.name!r}{what}, and {rest}")
        if source:  # first, so that the command can be run again if it is cut short
            loop.run(source.once("retire", delete))
        loop.run(operator.retire())
    if as_json:
        print_json({"subscriber": subscriber.name, "queues": [*messages], "never_run": work})
    else:
        queues_said = f"deleted {' and '.join(messages)}" if messages else "found no queues"
        print_line(f"retired {subscriber.name!r}, and {queues_said}; never run: {lost or 'nothing'}")
