"""The components of a calendar file. The icalendar library unfolds its lines and splits them.

Its `Calendar.from_ical` is not used: that takes zones from the host, keeps a file's own zones in a cache for
the whole process, and skips lines that it cannot read.
"""

import re
from collections import defaultdict

from .errors import RecurrenceError, quote
from .ical_times import Line

MAX_FILE_LENGTH = 1_000_000
_MOST_LINES = 50_000
_BEGINNING = re.compile(r"BEGIN ?: ?V(CALENDAR|EVENT|TIMEZONE|TODO|JOURNAL)\b", re.IGNORECASE)
_NAME = re.compile(r"\s*+([\w-]++)\s*+[;:]")


class Component:
    """What stands between a BEGIN and its END. A line is read only when it is asked for."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.children: list[Component] = []
        self.written: dict[str, list[str]] = defaultdict(list)

    def lines(self, name: str) -> list[Line]:
        """The lines of a property that holds times or a rule, without empty ones and repeats."""
        found = []
        for parameters, value in map(_split, self.written.get(name, [])):
            if "RANGE" in parameters:
                raise RecurrenceError(
                    f"{name} {quote(value)} has a RANGE, to move later instances too, which is not read; "
                    "end the series there with UNTIL, and declare the rest as another"
                )
            found.append(Line(name, parameters.get("TZID"), "".join(value.upper().split()).strip(",")))
        return [line for line in dict.fromkeys(found) if line.value]

    def text(self, name: str) -> str:
        """A property's value, or "" if it has none."""
        return _split(self.written[name][-1])[1].strip() if name in self.written else ""


def split_file(text: str) -> tuple[str, str]:
    """The text before a calendar file or event begins, and the rest, which is empty if none does."""
    found = _BEGINNING.search(text, 0, MAX_FILE_LENGTH) if isinstance(text, str) else None
    return (text[: found.start()], text[found.start() :]) if found else (text, "")


def read_components(text: str) -> list[Component]:
    """Every component, outer ones before those that they hold."""
    found: list[Component] = []
    unended: list[Component] = []
    for line in _content_lines(text):
        match = _NAME.match(line)
        name = match[1].upper() if match else ""
        kind = line.partition(":")[2].strip().upper() if name in ("BEGIN", "END") else ""
        if name == "BEGIN":
            if not re.fullmatch(r"[A-Z0-9-]+", kind):
                raise _misplaced(line)
            found.append(Component(kind))
            if unended:
                unended[-1].children.append(found[-1])
            unended.append(found[-1])
        elif name == "END":
            if not unended or unended.pop().kind != kind:
                raise _misplaced(line)
        elif name in ("DTSTART", "RRULE", "RDATE", "EXDATE") and not unended:
            raise _misplaced(line)
        elif not name and re.match(r"(RRULE|RDATE|EXDATE|RECURRENCE-ID) *\S", line):
            raise _unreadable(line)
        elif unended:
            unended[-1].written[name].append(line)
    if unended:
        raise RecurrenceError(
            f"the calendar stops before {quote(f'END:{unended[-1].kind}')}; copy or export it again, whole"
        )
    return found


def _content_lines(text: str) -> list[str]:
    if len(text) > MAX_FILE_LENGTH or max(map(text.count, ("\n", "\r", "\\n"))) > _MOST_LINES:
        raise RecurrenceError(
            f"the calendar has more than {MAX_FILE_LENGTH} characters or {_MOST_LINES} lines; "
            "export the one series by itself"
        )
    from icalendar.parser import Contentlines  # only a process that reads a calendar pays for the import

    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").strip())
    if "\n" not in text:  # typed in a shell or a variable, with "\n" or spaces between its lines
        text = re.sub(r"(?:\\r)?\\n" if "\\NEND:" in text.upper() else r" (?=[A-Z-]++[;:])", "\n", text)
    # Pasted into a program, every line is indented as the last is. A folded line is indented further.
    last = text.rpartition("\n")[2]
    margin = last.removesuffix(last.lstrip())
    text = text.replace(f"\n{margin}", "\n")
    return list(Contentlines.from_ical(text))  # type: ignore[no-untyped-call]


def _split(line: str) -> tuple[dict[str, str], str]:
    from icalendar.parser import Contentline

    try:
        _, parameters, value = Contentline(line).parts()  # type: ignore[no-untyped-call]
    except ValueError:
        raise _unreadable(line) from None
    # A zone's name may hold commas, which make a list of it unless it is quoted.
    return {
        key: ",".join(each) if isinstance(each, list) else each for key, each in parameters.items()
    }, value


def _unreadable(line: str) -> RecurrenceError:
    return RecurrenceError(
        f"line {quote(line)} is not understood; write a name, any parameters, a colon and a value, "
        'as in "EXDATE;TZID=Europe/London:20270328T090000"'
    )


def _misplaced(line: str) -> RecurrenceError:
    return RecurrenceError(
        f"line {quote(line)} is out of place; each BEGIN needs its own END, on a line by itself, "
        "and a line that is indented continues the one before"
    )
