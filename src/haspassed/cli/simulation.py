"""What `advance` and `replay` share."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from haspassed.cli.logs import start_logging
from haspassed.cli.options import broker_options, list_option
from haspassed.recurrence import format_instant, to_seconds
from haspassed.testing import FakeClock

_Command = TypeVar("_Command", bound=Callable[..., Any])


def simulation_options(command: _Command) -> _Command:
    wait_for = list_option("--wait-for", metavar="NAMES", help="The subscribers to keep in step.")
    timeout = click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=30,
        show_default=True,
        help="Seconds that each has to answer.",
    )
    return broker_options()(wait_for(timeout(command)))


def simulate(clock: FakeClock, move: Callable[[], Awaitable[None]], goal: Callable[[int], int]) -> None:
    """Enter the clock and move it, with a bar on a terminal. `goal` gives the end from the start."""

    async def main() -> None:
        async with clock:
            start = shown = to_seconds(clock.now)
            bar: Any = click.progressbar(
                length=max(1, goal(start) - start),
                file=sys.stderr,
                hidden=not sys.stderr.isatty(),
                item_show_func=lambda _: format_instant(shown),
            )
            with bar:
                moving = asyncio.ensure_future(move())
                while not moving.done():
                    await asyncio.wait([moving], timeout=0.1)
                    before, shown = shown, to_seconds(clock.now)
                    bar.update(shown - before)
                moving.result()
            click.echo(f"time went from {format_instant(start)} to {format_instant(shown)}")

    start_logging()
    asyncio.run(main())
