"""haspassed status"""

import asyncio

import click
from aio_pika.abc import AbstractConnection

from haspassed import host
from haspassed.cli.logs import start_logging
from haspassed.cli.options import broker_options, json_option
from haspassed.cli.tables import print_json
from haspassed.clock.status import Status, read_status
from haspassed.masking import printable
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant
from haspassed.staging.control import Simulation, read_on
from haspassed.staging.speeds import format_speed


@click.command()
@broker_options()
@json_option
def status(broker: str, exchange: str, as_json: bool) -> int:
    """Say whether a clock is there, and how far it has got. Exits with 1 when time has stopped.

    On a staging exchange it shows the simulated time.

    \b
    Example:
      haspassed status --broker amqp://localhost --json
    """
    start_logging()
    source = Broker(broker, exchange)

    async def look(connection: AbstractConnection) -> Status | Simulation:
        real = await read_status(connection, source.exchange)
        return real if real.held or real.checkpoint else await read_on(connection, source.exchange) or real

    found = asyncio.run(source.once("status", look))
    return _show_real(found, as_json) if isinstance(found, Status) else _show_simulated(found, as_json)


def _show_simulated(found: Simulation, as_json: bool) -> int:
    now = None if found.now is None else format_instant(found.now)
    jump = found.jump and {"from": format_instant(found.jump.start), "to": format_instant(found.jump.end)}
    idle = None if found.running else "no `haspassed simulate` is running, so only `advance` moves time"
    if as_json:
        report = {
            "running": found.running and not found.trouble,
            "reason": found.trouble or idle,
            "leader": found.clocks > 0,
            "standbys": max(0, found.clocks - 1),
            "published_through": now,
            "series": _describe(found.series),
            "simulated": True,
            "now": now,
            "speed": found.speed,
            "jump": jump,
            "subscribers": found.subscribers,
        }
        print_json(report)
    else:
        click.echo(f"time               is simulated, and {f'at {now}' if now else 'has not begun'}")
        click.echo(f"speed              {format_speed(found.speed)}{f': {idle}' if idle else ''}")
        if jump:
            click.echo(f"jump               {found.progress:.0%} of the way to {jump['to']}")
        if found.trouble:
            click.echo(printable(f"standing still     {found.trouble}"))
        click.echo(f"subscribers        {', '.join(found.subscribers) or 'none'}")
    return 1 if found.trouble else 0


def _describe(series: dict[str, str]) -> list[dict[str, str]]:
    return [
        {"series": key.partition("/")[0], "zone": key.partition("/")[2], "declaration": declaration}
        for key, declaration in series.items()
    ]


def _show_real(found: Status, as_json: bool) -> int:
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
            "series": _describe(series),
        }
        print_json(report)
    else:
        click.echo(printable(f"time               {f'has stopped: {stopped}' if stopped else 'is running'}"))
        click.echo(f"lease              {'held' if found.held else 'not held'}, {found.standbys} standing by")
        click.echo(f"published through  {through or 'nothing'}")
        for key, declaration in series.items():
            click.echo(printable(f"series             {key}: {declaration}"))
    return 1 if stopped else 0
