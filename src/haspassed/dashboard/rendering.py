"""The templates, and how they spell times and counts."""

import json
import re
import shlex
from datetime import datetime
from importlib.resources import files
from typing import Any
from zlib import crc32

import jinja2
from jinja2.runtime import Context

from haspassed.masking import gist, printable
from haspassed.operations.search import MOST_ENTRIES, MOST_KEYS
from haspassed.operations.timeline import LISTED, Cell
from haspassed.recurrence import find_zone, format_duration, parse_instant, to_seconds
from haspassed.staging.speeds import format_speed
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.view import MOST_COUNTED

STATIC = {each.name: each.read_bytes() for each in (files(__package__) / "static").iterdir()}
SPEEDS = {0: ("0", "Stand still"), 1: ("1x", "Real speed"), 60: ("1h/1m", "1 hour a minute")}
SPEEDS |= {1440: ("1d/1m", "1 day a minute"), 86400: ("1d/1s", "1 day a second")}


def render(**values: object) -> str:
    return _TEMPLATES.get_template("page.html").render(values)


def _seconds(instant: int | str) -> int:
    return to_seconds(parse_instant(instant)) if isinstance(instant, str) else instant


@jinja2.pass_context
def _when(context: Context, instant: int | str, form: str | None = None) -> str:
    """In the chosen zone, which it names. The year and the seconds are left out where they say nothing."""
    zone = find_zone(context["choices"].zone).tzinfo
    moment, now = (datetime.fromtimestamp(each, zone) for each in (_seconds(instant), context["page"].now))
    usual = f"%a {{day}} %b{' %Y' * (moment.year != now.year)}, %H:%M{':%S' * bool(moment.second)} %Z"
    return moment.strftime(form or usual).format(day=moment.day)


@jinja2.pass_context
def _in_zone(context: Context, text: str) -> str:
    return re.sub(r"at (\d{4}-\d\d-\d\dT[\d:]{8}Z)", lambda found: f"on {_when(context, found[1])}", text)


@jinja2.pass_context
def _relative(context: Context, instant: int | str) -> str:
    ahead = _seconds(instant) - context["page"].now
    return f"in {_length(ahead)}" if ahead > 0 else f"{_length(-ahead)} ago" if ahead else "now"


def _length(seconds: int) -> str:
    return " ".join(format_duration(seconds).split()[:2]) or "0s"


def _bounded(count: int) -> str:
    return f"{MOST_COUNTED:,}+" if count >= MOST_COUNTED else f"{count:,}"


def _short(count: int) -> str:
    for size, letter in (1_000_000, "M"), (1000, "k"):
        if count >= size:
            return f"{count * 10 // size / 10 if count < 10 * size else count // size:g}{letter}"
    return str(count)


def _counted(cell: Cell) -> str:
    parts = {
        f"{cell.failed:,} failed": cell.failed,
        f"{cell.given_up:,} given up": cell.given_up,
        f"{cell.ran:,} ran": cell.ran,
        f"{cell.running:,} running": cell.running,
        f"{cell.due:,} due": cell.due,
        f"{cell.retries:,} to be tried again": cell.retries,
        f"{cell.actions:,} by an operator": cell.actions,
    }
    return "At least " * cell.has_more + ", ".join(text for text, count in parts.items() if count)


def _plural(count: int, word: str) -> str:
    return f"{_bounded(count)} {word}{'s' * (count != 1)}"


def _payload(value: Any) -> str:
    return printable(json.dumps(value, indent=2, ensure_ascii=False)[:2000], keep_lines=True)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    when=_when,
    in_zone=_in_zone,
    relative=_relative,
    length_of_time=_length,
    bounded=_bounded,
    short=_short,
    counted=_counted,
    plural=_plural,
    payload=_payload,
    speed=format_speed,
    quoted=shlex.quote,
    text=printable,
    gist=lambda text: printable(gist(text))[:300],
    digest=lambda text: f"{crc32(text.encode(errors='replace')):x}",
)
_TEMPLATES.globals.update(
    LISTED=LISTED, OUTBOX=OUTBOX, MOST_ENTRIES=MOST_ENTRIES, MOST_KEYS=MOST_KEYS, SPEEDS=SPEEDS
)
