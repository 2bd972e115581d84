"""`haspassed preview`: when a declaration occurs."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from math import floor
from pathlib import Path

import click
from click.core import ParameterSource

from haspassed import host
from haspassed.cli.options import json_option, list_option
from haspassed.cli.output import stream
from haspassed.recurrence import (
    LAST_INSTANT,
    MAX_FILE_LENGTH,
    Recurrence,
    Zone,
    ambiguity_of,
    find_zone,
    format_duration,
    format_instant,
    instants_of,
    parse_instant,
    parse_with_default,
    to_datetime,
    to_seconds,
)

_MOST = 100_000


@click.command()
@click.argument("declaration", nargs=-1, required=True, metavar="DECLARATION")
@list_option("--zone", "zones", metavar="ZONE", help="For a declaration that names none.  [default: UTC]")
@click.option(
    "--after",
    metavar="TIME",
    help="Start after this ISO 8601 time, which is local if it has no offset.  [default: now]",
)
@click.option(
    "--count",
    type=click.IntRange(1, _MOST),
    default=10,
    show_default=True,
    help="How many occurrences to show.",
)
@click.option(
    "--dialect",
    metavar="[debian|modulo|quartz|spring]",
    help="How to read a cron expression.  [default: debian]",
)
@json_option
def preview(
    declaration: tuple[str, ...],
    zones: list[str],
    after: str | None,
    count: int,
    dialect: str | None,
    as_json: bool,
) -> None:
    """Show when a declaration occurs, in local time and in UTC.

    DECLARATION may also be the path of a calendar file, ending in .ics, that holds one series.

    \b
    Examples:
      haspassed preview day --zone Europe/London --after 2027-03-27
      haspassed preview "Daily at 02:30 Europe/Warsaw" --count 3
      haspassed preview "*/15 9-17 * * mon-fri" --zone America/New_York --json
      haspassed preview "DTSTART:20270131T090000Z RRULE:FREQ=MONTHLY;BYMONTHDAY=-1"
      haspassed preview "0 0 9 ? * 2-6" --dialect quartz
    """
    text, zone = " ".join(declaration), zones[0] if zones else "UTC"
    if Path(text).suffix.lower() in (".ics", ".ical"):
        text = _read_calendar(Path(text))
    if click.get_current_context().get_parameter_source("zones") is ParameterSource.COMMANDLINE:
        if len(zones) != 1:
            raise ValueError("preview shows one zone at a time")
        recurrence = Recurrence.parse(text, zone=zone, dialect=dialect)
    else:  # the clock's settings: their first zone is only a default
        recurrence = parse_with_default(text, zone, dialect)
    if warning := ambiguity_of(recurrence):
        click.echo(f"haspassed: warning: {warning}", err=True)
    start = floor(host.now()) if after is None else to_seconds(parse_instant(after, recurrence.zone))
    rows = list(islice(_rows(recurrence, start), count))
    if as_json:
        stream(json.dumps(rows, indent=2))
        return
    stream(f"{recurrence}\n")
    if rows:
        stream(f"{'':5}{'local':{len(rows[0]['local']) + 2}}UTC")
    for row in rows:
        stream(f"{row['weekday']}  {row['local']}  {row['utc']}  {row['clock_change']}".rstrip())
    if len(rows) < count:
        last = rows[-1]["utc"] if rows else format_instant(start)
        stream(f"No occurrence after {last}, through {to_datetime(LAST_INSTANT).year}.")


def _read_calendar(path: Path) -> str:
    # Bytes that are not UTF-8 do no harm in a summary, and some programs fold a line inside a character.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(2 * MAX_FILE_LENGTH)
    if not re.search("BEGIN|DTSTART", text, re.IGNORECASE):
        raise ValueError(f"{path} is empty or not iCalendar: export the event again, or save it as UTF-8")
    return text


def _rows(recurrence: Recurrence, start: int) -> Iterator[dict[str, str]]:
    zone, previous = find_zone(recurrence.zone), start
    for t in instants_of(recurrence).iterate(start):
        local = to_datetime(t).astimezone(zone.tzinfo)
        yield {
            "utc": format_instant(t),
            "local": local.isoformat(),
            "weekday": f"{local:%a}",
            "clock_change": _clock_change(zone, previous, t),
        }
        previous = t


def _clock_change(zone: Zone, previous: int, t: int) -> str:
    """How the zone's offset differs from that of the row before, or nothing."""
    moved = zone.offset(t) - zone.offset(previous)
    if not moved:
        return ""
    return f"clock change: {'forward' if moved > 0 else 'back'} {format_duration(abs(moved))}"
