"""One instant as a datetime, as epoch seconds and as text."""

import re
from datetime import UTC, datetime, timedelta

from .errors import RecurrenceError, quote
from .instants import DAY, FIRST_INSTANT, FIRST_YEAR, LAST_INSTANT, LAST_YEAR
from .readings import to_reading
from .text import clean
from .wall_clock import place
from .zones import find_zone

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# datetime.fromisoformat alone takes any character for the T, and reads "09.5" as half a second past nine.
_ISO_8601 = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d|\d{8})"
    r"(?:[T ](?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\d\d(?:\d\d(?:\d\d(?:[.,]\d+)?)?)?)"
    r" ?(?P<offset>Z|UTC|[+-]\d\d(?::?[0-5]\d){0,2})?)?"
)


def to_seconds(moment: datetime) -> int:
    """Whole seconds since the epoch, rounded down."""
    if not isinstance(moment, datetime):
        raise TypeError(f"an instant must be an aware datetime, not {type(moment).__name__}")
    if moment.utcoffset() is None:
        raise RecurrenceError(
            f"datetime {moment.isoformat()} is naive, so it names no instant; give it a tzinfo, such as UTC"
        )
    elapsed = moment - EPOCH
    return elapsed.days * DAY + elapsed.seconds


def to_covered_seconds(moment: datetime) -> int:
    """Like `to_seconds`, but refuses an instant about which a recurrence could only guess."""
    t = to_seconds(moment)
    if not FIRST_INSTANT <= t <= LAST_INSTANT:
        raise RecurrenceError(
            f"instant {moment.isoformat()} is outside the years covered; "
            f"use one from {FIRST_YEAR} to {LAST_YEAR}, in UTC"
        )
    return t


def to_datetime(t: int) -> datetime:
    """The instant in UTC."""
    return datetime.fromtimestamp(t, UTC)


def format_instant(t: int) -> str:
    """The instant as "2027-03-28T23:00:00Z"."""
    return to_datetime(t).isoformat()[:19] + "Z"


def parse_instant(value: str | datetime, zone: str | None = None) -> datetime:
    """An ISO 8601 time, in UTC. One with no offset is read on the wall clock of `zone`, or else refused."""
    if not isinstance(value, str | datetime):
        raise TypeError(f"an instant must be an aware datetime or ISO 8601 text, not {type(value).__name__}")
    moment = value if isinstance(value, datetime) else _parse_iso_8601(clean(value, "time"))
    if moment.utcoffset() is None:
        if zone is None:
            shown = moment.isoformat()
            raise RecurrenceError(
                f"time {quote(str(value).strip())} has no offset, so it names no instant; "
                f'write "{shown}Z" for UTC, or an offset as in "{shown}+01:00"'
            )
        to_covered_seconds(moment.replace(tzinfo=UTC))
        found, reading = find_zone(zone), to_reading(moment)
        t = place(reading, found)
        skipped = place(reading + 1, found) == t
        moment = EPOCH + timedelta(seconds=t, microseconds=0 if skipped else moment.microsecond)
    to_covered_seconds(moment)
    return moment.astimezone(UTC)


def _parse_iso_8601(text: str) -> datetime:
    fix = 'write it as in "2027-03-28T09:00:00Z"'
    match = _ISO_8601.fullmatch(" ".join(text.upper().split()))
    if not match:
        raise RecurrenceError(f"time {quote(text)} is not in ISO 8601; {fix}")
    time = re.sub(r"^\d:", r"0\g<0>", match["time"] or "00")
    try:
        return datetime.fromisoformat(f"{match['date']}T{time}{(match['offset'] or '').replace('UTC', 'Z')}")
    except ValueError as error:
        raise RecurrenceError(f"time {quote(text)} does not exist ({error}); {fix}") from None
