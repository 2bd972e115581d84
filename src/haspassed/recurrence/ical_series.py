"""The one series in a calendar file: its event, and the events that replace single instances of it."""

from collections import defaultdict

from .errors import RecurrenceError, quote
from .ical_calendar import EXRULE_REFUSAL
from .ical_components import Component
from .ical_times import Line

MOST_DATES = 2000
_MOST_ZONES = 10
_DATED = ("DTSTART", "RDATE", "EXDATE", "RECURRENCE-ID")


def one_series(components: list[Component]) -> list[Component]:
    """The events of the file's only series, later versions after earlier ones."""
    events = [each for each in components if each.kind == "VEVENT"]
    if not events:
        raise RecurrenceError(
            "the calendar has no VEVENT; export an event, and not a task or an empty calendar"
        )
    written = [
        line for event in events for name in (*_DATED, "RRULE") for line in event.written.get(name, [])
    ]
    _refuse_several(events)
    # A long line takes as long to read as several short ones.
    if max(len(events), sum(max(line.count(",") + 1, len(line) // 100) for line in written)) > MOST_DATES:
        raise too_many_dates()
    if (
        len({line.tzid for event in events for name in _DATED for line in event.lines(name)} - {None})
        > _MOST_ZONES
    ):
        raise RecurrenceError(f"the series has times in more than {_MOST_ZONES} zones; write some in UTC")
    if any("EXRULE" in event.written for event in events):
        raise RecurrenceError(EXRULE_REFUSAL)
    return sorted(events, key=version)


def only_line(event: Component, name: str) -> Line:
    lines = event.lines(name)
    if len(lines) != 1:
        fix = "keep one, and declare a recurrence for each other" if lines else "export the event again"
        raise RecurrenceError(f"event {summary(event)} has {len(lines)} {name} lines, and needs one; {fix}")
    return lines[0]


def version(event: Component) -> str:
    """Its SEQUENCE, in a form that sorts."""
    return event.text("SEQUENCE").zfill(12)


def is_cancelled(event: Component) -> bool:
    return event.text("STATUS").upper() == "CANCELLED"


def summary(event: Component) -> str:
    name = event.text("SUMMARY") or event.text("UID") or event.text("DTSTART")
    return quote(name, 40) if name else "(unnamed)"


def too_many_dates() -> RecurrenceError:
    return RecurrenceError(
        f"the calendar has more than {MOST_DATES} events or dates; export one series, with fewer exceptions"
    )


def _refuse_several(events: list[Component]) -> None:
    series: dict[object, list[Component]] = defaultdict(list)
    for event in events:
        uid = event.written.get("UID", [""])[-1].partition(":")[2].strip()
        if uid or "RECURRENCE-ID" not in event.written:
            series[uid or event].append(event)
    if len(series) > 1:
        firsts = [min(each, key=lambda event: "RECURRENCE-ID" in event.written) for each in series.values()]
        more = f" and {len(firsts) - 6} more" if len(firsts) > 6 else ""
        raise RecurrenceError(
            f"the calendar has {len(firsts)} series: {', '.join(map(summary, firsts[:6]))}{more}; "
            "a recurrence is one, so export it by itself, or keep only the VEVENTs with its UID"
        )
