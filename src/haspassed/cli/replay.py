"""haspassed replay"""

from pathlib import Path

import click

from haspassed.cli.simulation import simulate, simulation_options
from haspassed.recurrence import format_instant
from haspassed.testing import FakeClock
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

    def goal(reached: int) -> int:
        if end < reached:
            raise ValueError(
                f"{file} ends at {format_instant(end)}, and the subscribers have already reached "
                f"{format_instant(reached)}: give them new stores"
            )
        return end

    simulate(clock, lambda: clock.replay(file), goal)
