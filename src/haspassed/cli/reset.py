"""haspassed reset"""

import asyncio

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.logs import start_logging
from haspassed.cli.operating import confirm
from haspassed.cli.options import TYPED_ONLY, broker_options
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant
from haspassed.staging import reset as resetting


@click.command()
@click.argument("targets", metavar="MODULE:SUBSCRIBER...", nargs=-1, required=True)
@broker_options()
@click.option("--yes", is_flag=True, help="Do not ask.", **TYPED_ONLY)
def reset(targets: tuple[str, ...], broker: str, exchange: str, yes: bool) -> None:
    """Erase the stores and queues of simulated subscribers. Stop them first.

    Once all that follow the staging clock are reset, its time begins again. A real clock's exchange or
    store is refused. The application's own tables are left alone.

    \b
    Example:
      haspassed reset policies:policies billing:billing --broker amqp://localhost --exchange staging --yes
    """
    start_logging()
    source, subscribers = Broker(broker, exchange), [load_subscriber(target) for target in targets]
    names = ", ".join(each.name for each in subscribers)
    if not yes:
        asyncio.run(resetting.check(source, subscribers))
        what = f"this erases the countdowns, positions, events and queues of {names} on {source.exchange!r}"
        confirm(what)
    after = asyncio.run(resetting.reset(source, subscribers))
    if after.now is None:
        click.echo(f"reset {names}; time begins again")
    else:
        others = ", ".join(after.subscribers)
        click.echo(f"reset {names}; time stays at {format_instant(after.now)} for {others}, not reset")
