"""haspassed rewind"""

import asyncio

import click

from haspassed import host
from haspassed.cli.logs import start_logging
from haspassed.cli.options import broker_options
from haspassed.clock.status import rewind_cursor
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant


@click.command()
@broker_options()
def rewind(broker: str, exchange: str) -> None:
    """Bring a cursor that is in the future back to now.

    Run it on a host whose time is right, once the clock's host is right too. The ticks that went out
    early are published again when their time comes.

    \b
    Example:
      haspassed rewind --broker amqp://localhost
    """
    start_logging()
    target, now = Broker(broker, exchange), int(host.now())
    cursor, moved = asyncio.run(target.once("rewind", lambda link: rewind_cursor(link, target.exchange, now)))
    if moved:
        click.echo(f"rewound the cursor from {format_instant(cursor)} to {format_instant(now)}")
    else:
        click.echo(f"the cursor {format_instant(cursor)} is not in the future: nothing to do")
