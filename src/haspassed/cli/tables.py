"""What `inspect` and `manage` print: tables for people, and JSON for scripts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from haspassed.cli.output import stream
from haspassed.masking import gist, printable, without_passwords
from haspassed.operations import Row
from haspassed.recurrence import find_zone, format_duration, parse_instant
from haspassed.subscriber.handlers import Declared

LONGEST_CELL = 100


def print_json(value: object) -> None:
    stream(json.dumps(_masked(value), indent=2))


def print_line(text: str) -> None:
    stream(printable(text))


def print_table(rows: Sequence[Mapping[str, object]], title: str | None = None) -> None:
    """A column that is None in every row is left out."""
    if not rows:
        return
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    lines = [[name.upper() for name in columns], *([_cell(row[name]) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if title:
        stream(f"\n{title}:")
    for line in lines:
        stream(("  " if title else "") + "  ".join(map(str.ljust, line, widths)).rstrip())


def local(instant: str | None, zone: str) -> str | None:
    """As a wall clock there reads, with its offset, so that it can be given to a command."""
    moment = instant and parse_instant(instant).astimezone(find_zone(zone).tzinfo)
    return moment.isoformat().replace("+00:00", "Z") if moment else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(text: str | None) -> str | None:
    """The line that names the error. It is cut only once its passwords are masked."""
    line = printable(gist(text)) if text else None
    return f"{line[: LONGEST_CELL - 3]}..." if line and len(line) > LONGEST_CELL else line


def run_lines(runs: Iterable[Row], declared: Declared) -> list[Row]:
    def line(run: Row, zone: str) -> Row:
        took = run["duration"]
        return {
            "name": run["name"],
            "run": run["number"] or None,
            "key": run["key"],
            "size": None if run["size"] == 1 else run["size"],
            "for": local(run["instant"], zone),
            "began": local(run["began"], zone),
            "took": None if took is None else f"{took:.3f}s" if took < 60 else format_duration(round(took)),
            "attempt": run["attempt"] or None,
            "status": run["status"],
            "by": run["by"],
            "error": brief(run["error"]),
        }

    return [line(run, declared.zone_of(run["name"])) for run in runs]


def _cell(value: object) -> str:
    return "-" if value is None else printable(str(value))


def _masked(value: Any, *, is_payload: bool = False) -> Any:
    """Errors are masked already. Names and keys stay whole, since scripts give them back to commands."""
    if isinstance(value, dict):
        return {
            name: _masked(each, is_payload=is_payload or name == "payload") for name, each in value.items()
        }
    if isinstance(value, list):
        return [_masked(each, is_payload=is_payload) for each in value]
    return without_passwords(value) if is_payload and isinstance(value, str) else value
