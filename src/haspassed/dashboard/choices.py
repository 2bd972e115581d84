"""What the reader has chosen to see. All of it is in the URL."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlencode

from haspassed.dashboard.window import ZOOMS
from haspassed.names import check_text, suggest
from haspassed.recurrence import find_zone, format_instant, parse_instant, to_seconds

_INSTANTS = "at", "start", "end"


@dataclass(frozen=True)
class Choices:
    zone: str
    span: str = "week"
    at: int | None = None  # the middle of the time line, unless that is now
    q: str | None = None  # a key or a group
    row: str | None = None  # the mark that is open: SUBSCRIBER/NAME, and its span
    start: int | None = None
    end: int | None = None

    def fields(self, **changes: object) -> dict[str, str]:
        """For a link or a form. An open mark is not carried along."""
        values: dict[str, Any] = asdict(self) | {"row": None, "start": None, "end": None} | changes
        return {
            name: format_instant(value) if name in _INSTANTS else value
            for name, value in values.items()
            if value is not None
        }

    def link(self, **changes: object) -> str:
        return "?" + urlencode(self.fields(**changes), safe=":/")


def read_choices(query: Mapping[str, str], zone: str) -> tuple[Choices, list[str]]:
    """With what was wrong. A bad value leaves its default in place, and the rest are kept."""
    values: dict[str, Any] = {"zone": zone}

    def moment(text: str) -> int:
        return to_seconds(parse_instant(text, values["zone"]))

    readers: dict[str, Callable[[str], object]] = {
        "zone": lambda text: find_zone(text).name,
        "span": _span,
        "q": lambda text: check_text("a key or group", text),
        "row": str,
        **dict.fromkeys(_INSTANTS, moment),
    }
    mistakes = []
    for name, read in readers.items():
        try:
            if query.get(name, "").strip():
                values[name] = read(query[name])
        except ValueError as error:
            mistakes.append(str(error))
    return Choices(**values), mistakes


def _span(text: str) -> str:
    if (span := text.strip().lower()) not in ZOOMS:
        raise ValueError(f"the time line has no span {text[:40]!r}: {suggest(span[:40], ZOOMS)}")
    return span
