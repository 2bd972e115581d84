"""haspassed status"""

import asyncio
import json

import click

from haspassed import host
from haspassed.cli.logs import start_logging
from haspassed.cli.options import broker_options, json_option
from haspassed.clock.status import Status, read_status
from haspassed.masking import printable
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant


@click.command()
@broker_options()
@json_option
def status(broker: str, exchange: str, as_json: bool) -> int:
    """Say whether a clock is there, and how far it has got. Exits with 1 when time has stopped.

    \b
    Example:
      haspassed status --broker amqp://localhost --json
    """
    start_logging()
    source = Broker(broker, exchange)
    found: Status = asyncio.run(source.once("status", lambda link: read_status(link, source.exchange)))
    checkpoint, stopped = found.checkpoint, found.stopped(host.now())
    through = format_instant(checkpoint.cursor) if checkpoint else None
    series = {key: checkpoint.declarations[key] for key in checkpoint.series} if checkpoint else {}
    if as_json:
        report = {
            "running": stopped is None,
            "reason": stopped,
            "leader": found.held,
            "standbys": found.standbys,
            "published_through": through,
            "series": [
                {"series": key.partition("/")[0], "zone": key.partition("/")[2], "declaration": declaration}
                for key, declaration in series.items()
            ],
        }
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo(printable(f"time               {f'has stopped: {stopped}' if stopped else 'is running'}"))
        click.echo(f"lease              {'held' if found.held else 'not held'}, {found.standbys} standing by")
        click.echo(f"published through  {through or 'nothing'}")
        for key, declaration in series.items():
            click.echo(printable(f"series             {key}: {declaration}"))
    return 1 if stopped else 0
