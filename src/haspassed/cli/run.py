"""haspassed run"""

import logging
import re
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import click
from prometheus_client import CollectorRegistry

from haspassed import host
from haspassed.cli.logs import log_options, start_logging
from haspassed.cli.options import Duration, broker_options, http_option, list_option
from haspassed.cli.output import stream
from haspassed.cli.serving import serve
from haspassed.clock.service import Clock, run_without_broker
from haspassed.events.encoding import encode_tick
from haspassed.events.series import choose_series
from haspassed.rabbitmq.connection import Broker

log = logging.getLogger("haspassed.clock")

# What stands before "=" inside a declaration, and so does not begin the next series.
_INNER_KEYS = r"freq|until|count|interval|wkst|tzid|value|cron_tz|tz|dialect|cron_dialect|x-[\w-]+|by(?:second|minute|hour|day|monthday|yearday|weekno|month|setpos)"  # noqa: E501


class _NamedSeries(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "name=declaration"

    def split_envvar_value(self, rv: str) -> Sequence[str]:
        parts = re.split(rf"[;\n](?=\s*(?!(?:{_INNER_KEYS})\s*=)[\w.-]+\s*=)", rv, flags=re.IGNORECASE)
        return [text for part in parts if (text := part.strip().strip(";"))]

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        name, equals, declaration = value.partition("=")
        if not equals:
            self.fail(f"{value!r} has no name: write NAME=DECLARATION, such as 'payroll=0 9 25 * *'")
        return name, declaration


@click.command()
@broker_options(required=False)
@list_option("--zone", "zones", default="UTC", metavar="ZONE", help="May be repeated.")
@list_option("--units", default="minute,hour,day", metavar="UNITS", help="From second to year, or 'none'.")
@click.option(
    "--series", "named", type=_NamedSeries(), multiple=True, help="A named series. May be repeated."
)
@http_option
@click.option(
    "--max-catch-up",
    type=Duration(),
    default="30d",
    show_default=True,
    help="Publish nothing when further behind than this.",
)
@click.option(
    "--accept-leap-after",
    type=Duration(),
    default="15m",
    show_default=True,
    help="Hold this long when the host's time leaps more than 5 minutes ahead.",
)
@click.option("--print", "to_stdout", is_flag=True, help="Use no broker: print JSON lines.")
@log_options
def run(
    broker: str | None,
    exchange: str,
    zones: list[str],
    units: list[str],
    named: Sequence[tuple[str, str]],
    http: tuple[str, int] | None,
    max_catch_up: timedelta,
    accept_leap_after: timedelta,
    to_stdout: bool,
    log_level: str,
    log_format: str,
) -> None:
    """Run the clock. Of several replicas, one publishes.

    \b
    Examples:
      haspassed run --broker amqp://localhost
      haspassed run --broker amqp://localhost --zone Europe/London --zone Asia/Tokyo
      haspassed run --broker amqp://localhost --series "payroll=0 9 25 * *" --http 127.0.0.1:8080
      haspassed run --print --units second
    """
    start_logging(log_level, log_format)
    series = choose_series([unit for unit in units if unit.lower() != "none"], zones, named)
    if not series:
        raise ValueError("there is nothing to publish: give a --zone, and --units or --series")
    if not max_catch_up:
        raise ValueError("--max-catch-up is zero, so the clock would never publish: give at least 1s")
    if to_stdout:
        if broker:
            log.warning("--print is set, so nothing is published to the broker")
        printing = partial(run_without_broker, series, host.now, lambda tick: stream(encode_tick(tick).body))
        serve(printing, http, lambda: None, CollectorRegistry())
    elif broker:
        clock = Clock(
            Broker(broker, exchange), series, max_catch_up, host.now, accept_leap_after=accept_leap_after
        )
        serve(clock.run, http, clock.not_ready, clock.metrics.registry)
    else:
        raise ValueError("give --broker URL (or HASPASSED_BROKER), or --print to run without a broker")
