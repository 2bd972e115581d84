"""haspassed simulate"""

from collections.abc import Iterator

import click
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from haspassed.cli.logs import log_options, start_logging
from haspassed.cli.options import broker_options, http_option, list_option
from haspassed.cli.serving import serve
from haspassed.cli.simulation import read_instant, wait_for_option
from haspassed.events.series import choose_series
from haspassed.names import register_subscriber
from haspassed.rabbitmq.connection import Broker
from haspassed.staging.clock import Settings, StagingClock
from haspassed.staging.speeds import parse_speed


@click.command()
@broker_options()
@click.option("--start", metavar="T", help="Where time begins, the first time and after a reset.")
@click.option("--speed", metavar="SPEED", default="1x", show_default=True, help="Such as 60x, 1d/1m, or 0.")
@wait_for_option
@list_option("--units", default="day", metavar="UNITS", help="The ticks to publish.")
@list_option("--zone", "zones", default="UTC", metavar="ZONE", help="May be repeated.")
@http_option
@log_options
def simulate(
    broker: str,
    exchange: str,
    start: str | None,
    speed: str,
    wait_for: list[str],
    units: list[str],
    zones: list[str],
    http: tuple[str, int] | None,
    log_level: str,
    log_format: str,
) -> None:
    """Run a staging clock, which `haspassed advance` can move. A real clock's exchange is refused.

    It keeps its time through restarts, and never runs ahead of a subscriber.

    \b
    Example:
      haspassed simulate --broker amqp://localhost --exchange staging \\
          --start 2027-03-25T15:00:00Z --speed 1d/1m
    """
    start_logging(log_level, log_format)
    choose_series(units, zones)
    names = [register_subscriber(name) for name in wait_for]
    settings = Settings(read_instant(start), parse_speed(speed), names, units, zones)
    clock = StagingClock(Broker(broker, exchange), settings)
    serve(clock.run, http, clock.not_ready, _Metrics(clock))


class _Metrics(Collector):
    def __init__(self, clock: StagingClock) -> None:
        self._clock = clock

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (state := self._clock.state) and state.begun:
            yield GaugeMetricFamily("haspassed_simulated_timestamp_seconds", "The time.", state.cursor)
            yield GaugeMetricFamily("haspassed_simulated_speed", "Seconds for each real one.", state.speed)
