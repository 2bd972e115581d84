"""Reading what `haspassed tail` wrote: one event a line."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from haspassed.events.encoding import LARGEST_MESSAGE, decode
from haspassed.events.ticks import Tick
from haspassed.recurrence import to_seconds


def read_recording(path: Path) -> Iterator[Tick]:
    """Its ticks, made simulated, one line in memory at a time."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, LARGEST_MESSAGE + 2), ""), start=1):
            if not line.strip():
                continue
            try:
                if "\ufffd" in line:
                    raise ValueError("it is not UTF-8")
                tick = decode(line.rstrip("\n").encode())
                if not isinstance(tick, Tick):
                    raise ValueError("it is not a tick")
            except ValueError as error:
                # The JSON parser was given one line, so its own line number would mislead.
                cause = re.sub(r"at line 1 (column \d+)", r"at \1; each line must be one event", str(error))
                raise ValueError(f"{path}, line {number}: {cause}") from None
            yield tick.model_copy(update={"simulated": True})


def check_recording(path: Path) -> tuple[int, int]:
    """Read a whole recording. Return the start of its earliest tick, and the latest end."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    ticks = read_recording(path)
    if (earliest := next(ticks, None)) is None:
        raise ValueError(f"{path} holds no ticks")
    latest = earliest.end
    for tick in ticks:
        earliest, latest = tick if tick.end < earliest.end else earliest, max(latest, tick.end)
    # The very first period of a series is empty, and time must begin before its end.
    return min(to_seconds(earliest.start), to_seconds(earliest.end) - 1), to_seconds(latest)
