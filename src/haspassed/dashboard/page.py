"""All that one page shows, read from the stores."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from haspassed import host
from haspassed.dashboard.choices import Choices
from haspassed.dashboard.sources import Source, Unreadable
from haspassed.dashboard.window import Window, window_around
from haspassed.operations import Row, timeline
from haspassed.operations.overview import overview
from haspassed.operations.search import search
from haspassed.recurrence import UNITS
from haspassed.subscriber.handlers import EventHandler, Handler, TickHandler
from haspassed.subscriber.view import MOST_COUNTED, View

# Seconds. A clock that publishes minutes leaves work waiting for up to one, and a deploy for a little more.
LATE = 180


@dataclass
class Line:
    """One handler."""

    service: "Service"
    kind: str  # ticks, keys or events
    about: str
    state: Row  # as the overview has it
    track: timeline.Track
    contents: Row | None = None  # of its mark, if one is open

    @property
    def name(self) -> str:
        return str(self.state["name"])

    @property
    def id(self) -> str:
        return f"{self.service.source.name}/{self.name}"

    @property
    def is_late(self) -> bool:
        return bool(self.state["lag_seconds"] > LATE)


@dataclass
class Service:
    """One subscriber."""

    source: Source
    trouble: str | None = None
    simulated: bool | None = None
    reached: int | None = None
    summary: Row = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    found: Row | None = None  # by the search
    is_staged: bool = False  # on a staging clock, as against a fake clock in some other process

    @property
    def has_no_worker(self) -> bool:
        expects_one = self.reached is not None and (self.is_staged or not self.simulated)
        return expects_one and self.summary.get("workers") == 0

    @property
    def is_silent(self) -> bool:
        """Its workers run, and hear no clock."""
        return (self.summary.get("lag_seconds") or 0) > LATE and not self.has_no_worker

    @property
    def failures(self) -> list[Row]:
        ticks = [each | {"key": None} for each in self.summary.get("handlers", []) if each["failure"]]
        keys = self.summary.get("failed_keys", [])
        return sorted([*ticks, *keys], key=lambda each: not each["failure"]["given_up"])

    def count(self, what: str) -> int:
        """Of ticks, keys and events that are "failing", or "given_up"."""
        rows = [each for kind in ("handlers", "countdowns", "events") for each in self.summary.get(kind, [])]
        return sum(row.get(what, what == "failing" and bool(row.get("failure"))) for row in rows)


@dataclass
class Page:
    now: int
    window: Window
    services: list[Service]

    @property
    def lines(self) -> list[Line]:
        return [line for service in self.services for line in service.lines]

    @property
    def next_up(self) -> list[Line]:
        waiting = [line for line in self.lines if line.track.next_at and not line.state["paused_since"]]
        waiting = [line for line in waiting if not line.service.has_no_worker]
        return sorted(waiting, key=lambda line: line.track.next_at or 0)

    def count(self, what: str) -> int:
        return sum(service.count(what) for service in self.services)


async def read_page(sources: Sequence[Source], choices: Choices, staged_now: int | None = None) -> Page:
    """Now is the host's time, unless every store that has a time is simulated."""
    services = [Service(source, is_staged=staged_now is not None) for source in sources]
    await asyncio.gather(*map(_read_time, services))
    simulated = [each.reached for each in services if each.simulated and each.reached is not None]
    now = max(filter(None, [*simulated, staged_now]), default=None)
    if now is None or any(each.simulated is False for each in services):
        now = int(host.now())
    window = window_around(now if choices.at is None else choices.at, now, choices.span, choices.zone)
    await asyncio.gather(*(_read_rest(each, window, choices, now) for each in services if not each.trouble))
    return Page(now, window, services)


async def _read_time(service: Service) -> None:
    try:
        service.simulated, service.reached = await service.source.read(lambda v: (v.simulated, v.reached))
    except Unreadable as error:
        service.trouble = str(error)


async def _read_rest(service: Service, window: Window, choices: Choices, now: int) -> None:
    try:
        read = await service.source.read(partial(_look, service, window, choices, now))
        service.summary, service.lines, service.found = read
    except Unreadable as error:
        service.trouble = str(error)


def _look(
    service: Service, window: Window, choices: Choices, now: int, view: View
) -> tuple[Row, list[Line], Row | None]:
    view.begin_at(now)
    summary = overview(view, MOST_COUNTED)
    tracks = timeline.tracks(view, window.edges, {row["name"]: row["live"] for row in summary["countdowns"]})
    states = {row["name"]: row for kind in ("handlers", "countdowns", "events") for row in summary[kind]}
    lines = [
        Line(service, *_describe(view, handler, choices.zone), states[handler.name], tracks[handler.name])
        for handler in view.declared.handlers.all
    ]
    for line in lines:
        if line.id == choices.row and choices.start is not None and choices.end is not None:
            line.contents = timeline.contents(view, line.name, choices.start, choices.end)
    found = search(view, choices.q) if choices.q else None
    if choices.q and found and not (found["keys"] or found["runs"]) and choices.q != choices.q.strip():
        found = search(view, choices.q.strip())
    return summary, lines, found


def _describe(view: View, handler: Handler, zone: str) -> tuple[str, str]:
    if isinstance(handler, EventHandler):
        return "events", f"on {handler.type}"
    if not isinstance(handler, TickHandler):
        return "keys", ""
    declared = (view.timetable(handler).current or handler.schedule).declaration
    text = declared.in_no_zone().recurrence
    if text in UNITS:
        text = f"every {text}" if declared.every == 1 else f"every {declared.every} {text}s"
    text += f" on calendar {declared.calendar}" if declared.calendar else ""
    return "ticks", text if declared.zone == zone else f"{text}, {declared.zone}"
