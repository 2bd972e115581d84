"""haspassed advance"""

import asyncio
from datetime import timedelta

import click

from haspassed.cli.logs import start_logging
from haspassed.cli.options import TYPED_ONLY, Duration, json_option, list_option
from haspassed.cli.simulation import ProgressBar, read_instant, report_move, simulation_options
from haspassed.cli.tables import print_json
from haspassed.names import register_subscriber
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import format_instant
from haspassed.staging import control
from haspassed.staging.messages import Order
from haspassed.staging.speeds import format_speed, parse_speed


@click.command()
@click.argument("duration", type=Duration(), required=False)
@click.option("--to", metavar="T", help="Jump to this instant.", **TYPED_ONLY)
@click.option("--speed", metavar="SPEED", help="Set the running clock's: 1x, 1d/1m, or 0.", **TYPED_ONLY)
@list_option("--drop", metavar="NAMES", help="Retired subscribers. Their queues are deleted.", **TYPED_ONLY)
@simulation_options
@click.option("--start", metavar="T", help="Where time begins. Without it, where it has got to.")
@list_option("--units", metavar="UNITS", help="The ticks to publish on the way.  [default: day]")
@list_option("--zone", "zones", metavar="ZONE", help="May be repeated.  [default: UTC]")
@json_option
def advance(
    duration: timedelta | None,
    to: str | None,
    speed: str | None,
    drop: list[str],
    broker: str,
    exchange: str,
    wait_for: list[str],
    timeout: float,
    start: str | None,
    units: list[str],
    zones: list[str],
    as_json: bool,
) -> None:
    """Fast-forward simulated subscribers, in step. A real clock's exchange is refused.

    It asks the running `haspassed simulate`, or else moves time itself.

    \b
    Examples:
      haspassed advance 30d --broker amqp://localhost --exchange staging
      haspassed advance --to 2027-12-31T23:00:00Z --broker amqp://localhost --exchange staging
      haspassed advance --speed 1d/1m --broker amqp://localhost --exchange staging
    """
    if duration is not None and to is not None:
        raise ValueError("give a duration or --to, not both")
    order = Order(
        drop=[register_subscriber(name) for name in drop],
        speed=None if speed is None else parse_speed(speed),
        start=read_instant(start),
        by=None if duration is None else int(duration.total_seconds()),
        to=read_instant(to),
        wait_for=[register_subscriber(name) for name in wait_for],
        timeout=min(1e9, timeout),  # JSON has no infinity
        units=units,
        zones=zones,
    )
    if not (order.jumps or drop or speed is not None):
        raise ValueError("say what to do: give a duration such as 30d, or --to, --speed or --drop")
    start_logging()
    with ProgressBar() as bar:

        def watch(seen: control.Simulation) -> None:
            if seen.jump and seen.now is not None:
                bar.show(seen.jump.start, seen.now, seen.jump.end)

        after = asyncio.run(control.ask(Broker(broker, exchange), order, watch))
        if jump := after.jump if order.jumps else None:
            bar.show(jump.start, jump.end, jump.end)
    if as_json:
        start, end = (format_instant(jump.start), format_instant(jump.end)) if jump else (None, None)
        speed = None if order.speed is None else format_speed(order.speed)
        print_json({"from": start, "to": end, "speed": speed, "dropped": order.drop})
        return
    if drop:
        click.echo(f"dropped {', '.join(order.drop)}")
    if order.speed is not None:
        click.echo(f"the speed is {format_speed(order.speed)}")
    if jump:
        report_move(jump.start, jump.end)
