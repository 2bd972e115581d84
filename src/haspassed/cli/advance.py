"""haspassed advance"""

from datetime import timedelta

import click

from haspassed.cli.options import Duration, list_option
from haspassed.cli.simulation import simulate, simulation_options
from haspassed.testing import FakeClock


@click.command()
@click.argument("duration", type=Duration())
@simulation_options
@click.option("--start", metavar="T", help="Where time begins. Without it, where the subscribers are.")
@list_option("--units", default="day", metavar="UNITS", help="The ticks to publish on the way.")
@list_option("--zone", "zones", default="UTC", metavar="ZONE", help="May be repeated.")
def advance(
    duration: timedelta,
    broker: str,
    exchange: str,
    wait_for: list[str],
    timeout: float,
    start: str | None,
    units: list[str],
    zones: list[str],
) -> None:
    """Fast-forward simulated subscribers, in step. A real clock's exchange is refused.

    \b
    Example:
      haspassed advance 30d --broker amqp://localhost --exchange staging \\
          --start 2027-03-25T15:00:00Z --wait-for policies,billing
    """
    clock = FakeClock(
        broker=broker,
        exchange=exchange,
        wait_for=wait_for,
        timeout=timeout,
        start=start,
        units=units,
        zone=zones,
    )
    simulate(clock, lambda: clock.advance(duration), lambda now: now + int(duration.total_seconds()))
