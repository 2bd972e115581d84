"""The verbs of `manage` that only read."""

from datetime import timedelta

import click

from haspassed.cli.manage_options import read_time, the_subscriber
from haspassed.cli.operating import note, operating
from haspassed.cli.options import TYPED_ONLY, Duration, json_option
from haspassed.cli.tables import local, print_json, print_line, print_table, run_lines
from haspassed.operations import Row
from haspassed.operations.history import MOST_RUNS
from haspassed.recurrence import format_duration
from haspassed.subscriber.handlers import Declared


@click.command()
@click.argument("name", required=False)
@click.option("--key", help="Only this key's firings.", **TYPED_ONLY)
@click.option("--within", type=Duration(), default="24h", show_default=True, help="How far to look ahead.")
@click.option("--group", help="Only this group's keys.", **TYPED_ONLY)
@click.option(
    "--limit",
    type=click.IntRange(1, 100_000),
    default=1000,
    show_default=True,
    help="How many to show.",
    **TYPED_ONLY,
)
@json_option
def upcoming(
    name: str | None, key: str | None, within: timedelta, group: str | None, limit: int, as_json: bool
) -> None:
    """Show what runs next, with every repeat. What is overdue comes first."""
    seconds = int(within.total_seconds())
    with operating(the_subscriber()) as (operator, loop):
        rows = loop.run(operator.upcoming(seconds, name, key=key, group=group, limit=limit + 1))
        if not loop.run(operator.has_begun()):
            note("the store is empty: this is what would run if the subscriber started now")
    shown = [_with_local(row, "at", operator.declared) for row in rows[:limit]]
    if as_json:
        print_json(shown)
    elif shown:
        print_table(
            [
                {"at": row["local"], **{each: row[each] for each in ("name", "key", "group", "state")}}
                for row in shown
            ]
        )
    else:
        print_line(f"nothing is due within {format_duration(seconds) or '0s'}")
    if rows[limit:]:
        note(f"these are only the first {limit:,}: give a larger --limit, or a shorter --within")


@click.command()
@click.argument("name", required=False)
@click.option("--key", help="Only this key's runs.", **TYPED_ONLY)
@click.option("--since", metavar="TIME", help="A time, or a duration ago such as 1d.", **TYPED_ONLY)
@json_option
def runs(name: str | None, key: str | None, since: str | None, as_json: bool) -> None:
    """Show what has run, and what operators have done."""
    with operating(the_subscriber()) as (operator, loop):
        loop.run(operator.check_store())
        zone, now = operator.declared.zone_of(name or ""), loop.run(operator.now())
        start = None if since is None else read_time("--since", since, zone, now)
        rows = loop.run(operator.runs(name, key=key, since=start))
    if as_json:
        print_json([_with_local(row, "instant", operator.declared) for row in rows])
    elif rows:
        print_table(run_lines(rows, operator.declared))
    else:
        print_line("the history has no such run")
    if (key or since) and len(rows) >= MOST_RUNS:
        note(f"these are only the latest {MOST_RUNS:,}: `history` in Python reads them all, in pages")


def _with_local(row: Row, field: str, declared: Declared) -> Row:
    zone = declared.zone_of(row["name"])
    return {**row, "zone": zone, "local": local(row[field], zone)}
