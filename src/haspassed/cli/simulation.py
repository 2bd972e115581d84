"""What `simulate`, `advance` and `replay` share."""

import sys
from contextlib import ExitStack
from typing import Any, Self

import click

from haspassed.cli.options import Command, broker_options, list_option
from haspassed.recurrence import format_instant, parse_instant, to_seconds

wait_for_option = list_option(
    "--wait-for", metavar="NAMES", help="Subscribers to wait for, even before they start."
)


def simulation_options(command: Command) -> Command:
    timeout = click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=30,
        show_default=True,
        help="Seconds that each has to answer.",
    )
    return broker_options()(wait_for_option(timeout(command)))


def read_instant(text: str | None) -> int | None:
    return None if text is None else to_seconds(parse_instant(text))


def report_move(start: int, end: int) -> None:
    click.echo(f"time went from {format_instant(start)} to {format_instant(end)}")


class ProgressBar:
    """On a terminal only. It appears once the ends of the jump are known."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show(self, start: int, now: int, end: int) -> None:
        if self._bar is None:
            bar: Any = click.progressbar(
                length=max(1, end - start),
                file=sys.stderr,
                hidden=not sys.stderr.isatty(),
                item_show_func=lambda instant: format_instant(start if instant is None else instant),
                width=24,
            )
            self._bar = self._stack.enter_context(bar)
        self._bar.update(min(now, end) - start - self._bar.pos, now)
