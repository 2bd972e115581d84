"""What `advance` and `replay` share."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import click

from haspassed.cli.logs import start_logging
from haspassed.cli.options import Command, broker_options, list_option
from haspassed.recurrence import format_instant, to_seconds
from haspassed.testing import FakeClock, HandlerFailed


def simulation_options(command: Command) -> Command:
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
            start = to_seconds(clock.now)
            async with _progress_bar(clock, goal(start)):
                await move()
            click.echo(f"time went from {format_instant(start)} to {format_instant(to_seconds(clock.now))}")

    start_logging()
    try:
        asyncio.run(main())
    except HandlerFailed as failure:
        what, *traceback = str(failure).strip().splitlines()  # the subscriber's log has all of it
        raise HandlerFailed(": ".join([what, *traceback[-1:]])) from None


@asynccontextmanager
async def _progress_bar(clock: FakeClock, end: int) -> AsyncIterator[None]:
    start = to_seconds(clock.now)
    bar: Any = click.progressbar(
        length=max(1, end - start),
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        item_show_func=lambda _: format_instant(to_seconds(clock.now)),
        width=24,
    )

    def draw() -> None:
        bar.update(to_seconds(clock.now) - start - bar.pos)

    async def keep_drawing() -> None:
        while True:
            await asyncio.sleep(0.1)
            draw()

    with bar:
        drawing = asyncio.create_task(keep_drawing())
        try:
            yield
        finally:
            drawing.cancel()
            draw()
