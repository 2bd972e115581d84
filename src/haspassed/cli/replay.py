"""haspassed replay"""

import asyncio
from pathlib import Path

import click

from haspassed.cli.logs import start_logging
from haspassed.cli.simulation import ProgressBar, report_move, simulation_options
from haspassed.recurrence import format_instant, to_seconds
from haspassed.staging.clock import first_and_last_line
from haspassed.testing import FakeClock, HandlerFailed
from haspassed.testing.recording import check_recording


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@simulation_options
def replay(file: Path, broker: str, exchange: str, wait_for: list[str], timeout: float) -> None:
    """Play a recording of `haspassed tail` as simulated ticks, duplicates and order included.

    Subscribers whose time has not begun start where the earliest tick's period does.

    \b
    Example:
      haspassed replay ticks.jsonl --broker amqp://localhost --exchange staging --wait-for policies
    """
    start, end = check_recording(file)
    clock = FakeClock(broker=broker, exchange=exchange, wait_for=wait_for, timeout=timeout)
    clock._start_if_new = start
    start_logging()
    try:
        asyncio.run(_play(clock, file, end))
    except HandlerFailed as failure:
        raise HandlerFailed(first_and_last_line(failure)) from None


async def _play(clock: FakeClock, file: Path, end: int) -> None:
    async with clock:
        if end < (start := to_seconds(clock.now)):
            raise ValueError(
                f"{file} ends at {format_instant(end)}, and the subscribers have already reached "
                f"{format_instant(start)}: give them new stores"
            )
        with ProgressBar() as bar:

            async def keep_drawing() -> None:
                while True:
                    bar.show(start, to_seconds(clock.now), end)
                    await asyncio.sleep(0.1)

            drawing = asyncio.create_task(keep_drawing())
            try:
                await clock.replay(file)
            finally:
                drawing.cancel()
            bar.show(start, end, end)
        report_move(start, to_seconds(clock.now))
