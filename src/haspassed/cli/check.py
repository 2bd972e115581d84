"""haspassed check"""

import sys
from datetime import timedelta
from functools import partial

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.operating import operating
from haspassed.cli.options import Duration, json_option
from haspassed.cli.tables import print_json, print_line
from haspassed.operations.health import problems


@click.command()
@click.argument("target", metavar="MODULE:SUBSCRIBER")
@click.option("--max-lag", type=Duration(), default="10m", show_default=True, help="How late work may be.")
@json_option
def check(target: str, max_lag: timedelta, as_json: bool) -> None:
    """Exit with 1 if no worker is running, or if work is late, failing or given up.

    It reads the subscriber's store, and needs no broker.

    \b
    Example:
      haspassed check app:billing --max-lag 30m
    """
    subscriber = load_subscriber(target)
    with operating(subscriber) as (operator, loop):
        found = loop.run(operator.read(partial(problems, int(max_lag.total_seconds()))))
    if as_json:
        print_json({"subscriber": subscriber.name, "problems": found})
    else:
        for line in found or ["all is well"]:
            print_line(f"{subscriber.name}: {line}")
    sys.exit(1 if found else 0)
