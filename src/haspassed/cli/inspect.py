"""haspassed inspect"""

import asyncio
import json
from collections.abc import Sequence

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.logs import start_logging
from haspassed.cli.options import json_option
from haspassed.masking import printable
from haspassed.operations import Operator, Row
from haspassed.subscriber.subscriber import Subscriber

RUNS_IN_A_TABLE = 20


@click.command()
@click.argument("target", metavar="MODULE:SUBSCRIBER")
@click.option("--key", help="Say when this key fires, and why; or narrow --retry and --skip to it.")
@click.option("--runs", is_flag=True, help="List the recorded runs, with their tracebacks.")
@click.option("--retry", metavar="NAME", help="Try this handler's failed work again now.")
@click.option("--skip", metavar="NAME", help="Count this handler's failed work as done.")
@json_option
def inspect(
    target: str, key: str | None, runs: bool, retry: str | None, skip: str | None, as_json: bool
) -> None:
    """Show a subscriber's positions, countdowns and runs, or retry or skip failed work.

    It reads the subscriber's store, and needs no broker.

    \b
    Examples:
      haspassed inspect app:policies
      haspassed inspect app:policies --key policy-1
      haspassed inspect app:policies --runs --json
      haspassed inspect app:policies --skip expiry --key policy-1
    """
    from sqlalchemy.exc import DBAPIError

    start_logging()
    if retry and skip:
        raise ValueError("give --retry or --skip, not both")
    try:
        report = asyncio.run(_inspect(load_subscriber(target), key, runs, retry, skip))
    except DBAPIError as error:
        raise ConnectionError(f"the store failed: {error.orig}") from None
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _show(report, tracebacks=runs)


async def _inspect(
    subscriber: Subscriber, key: str | None, runs: bool, retry: str | None, skip: str | None
) -> Row:
    operator = Operator(subscriber)
    try:
        await operator.check_store()
        if retry:
            await operator.retry(retry, key)
            return {"retrying": retry}
        if skip:
            return {"skipped": await operator.skip(skip, key)}
        if key is not None:
            return {"keys": await operator.key(key), "runs": await operator.runs(key=key)}
        return {**({} if runs else await operator.overview()), "runs": await operator.runs()}
    finally:
        await operator.close()


def _show(report: Row, *, tracebacks: bool) -> None:
    for title, value in report.items():
        if not (isinstance(value, list) and value and isinstance(value[0], dict)):
            click.echo(f"{title.replace('_', ' ')}: {_cell(value)}")
    for title, rows in report.items():
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            click.echo(f"\n{title.replace('_', ' ')}:")
            _table(rows[-RUNS_IN_A_TABLE:] if title == "runs" and not tracebacks else rows)
    for run in report["runs"] if tracebacks and "runs" in report else ():
        if run["error"]:
            click.echo(printable(f"\n{run['name']} run {run['number']}:"))
            click.echo("\n".join(f"  {printable(line)}" for line in run["error"].splitlines()))


def _table(rows: Sequence[Row]) -> None:
    lines = [[name.replace("_", " ").upper() for name in rows[0]]]
    lines += [[_cell(_brief(name, value)) for name, value in row.items()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  " + "  ".join(map(str.ljust, line, widths)).rstrip())


def _brief(name: str, value: object) -> object:
    if name == "failure" and isinstance(value, dict):
        state = "given up" if value["given_up"] else f"next at {value['retry_at']}"
        return f"{value['attempts']} attempts, {state}: {_brief('error', value['error'])}"
    if name == "error" and isinstance(value, str):
        return value.splitlines()[-1][:100]
    if name == "payload" and value is not None:
        return json.dumps(value)[:100]
    return value


def _cell(value: object) -> str:
    if isinstance(value, list):
        return printable(", ".join(value)) or "none"
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(str(value))
