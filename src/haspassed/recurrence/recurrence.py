"""The public face of the engine: a value that answers in datetimes."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

from . import parsing
from .cron_ambiguity import ambiguity
from .errors import RecurrenceError
from .instants import Instants, Never
from .timestamps import to_covered_seconds, to_datetime
from .zones import find_zone


class Recurrence:
    """An immutable set of distinct instants, made by `parse` or `every`.

    Queries take aware datetimes from 1900 to 2199 and answer in UTC. Two recurrences are equal when their
    canonical forms are.
    """

    __slots__ = ("_meaning", "_source")
    _meaning: parsing.Meaning
    _source: tuple[str, str | None]  # text and dialect as given, since `fields` keeps to what was written

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a Recurrence with Recurrence.parse(text) or Recurrence.every(period)")

    @staticmethod
    def parse(text: str, *, zone: str | ZoneInfo | None = None, dialect: str | None = None) -> "Recurrence":
        """The recurrence that a declaration describes, or a RecurrenceError that says what to change.

        `zone` defaults to UTC, and `dialect`, which only cron has, to "debian", or "quartz" for seven
        fields; the others are "modulo" and "spring". The text may name either itself, but must not
        contradict them.
        """
        return _parse(text, None if zone is None else _zone_name(zone), "UTC", dialect)

    @staticmethod
    def every(period: timedelta, *, zone: str | ZoneInfo | None = None) -> "Recurrence":
        """The multiples of a period since the Unix epoch. The zone does not move them."""
        found = find_zone("UTC" if zone is None else _zone_name(zone))
        return Recurrence.parse(parsing.every(period, found).canonical)

    @property
    def canonical(self) -> str:
        """One text for all equal spellings. It holds the zone and the dialect, and parses back."""
        return self._meaning.canonical

    @property
    def zone(self) -> str:
        """The zone's IANA name."""
        return self._meaning.zone.name

    @property
    def fields(self) -> tuple[frozenset[int | str], ...] | None:
        """A cron expression's five to seven sets of values, or None for another form.

        Sunday is 0 in every dialect. Extensions are strings, such as "L-2", "15W", "5L" and "1#2".
        """
        return self._meaning.fields

    def next_after(self, t: datetime) -> datetime | None:
        """The first instant > t, or None."""
        instant = self._meaning.instants.after(to_covered_seconds(t))
        return None if instant is None else to_datetime(instant)

    def latest_at_or_before(self, t: datetime) -> datetime | None:
        """The last instant <= t, or None."""
        instant = self._meaning.instants.at_or_before(to_covered_seconds(t))
        return None if instant is None else to_datetime(instant)

    def count_between(self, a: datetime, b: datetime) -> int:
        """How many instants are in (a, b]: none when b <= a."""
        return self._meaning.instants.count(to_covered_seconds(a), to_covered_seconds(b))

    def iter_after(self, t: datetime) -> Iterator[datetime]:
        """The instants > t, lazily and ascending."""
        return map(datetime.fromtimestamp, self._meaning.instants.iterate(to_covered_seconds(t)), repeat(UTC))

    def matches(self, t: datetime) -> bool:
        """Whether t is one of the instants. They are whole seconds, so a fraction never matches."""
        return self.latest_at_or_before(t) == t.astimezone(UTC)

    def __eq__(self, other: object) -> bool:
        return self.canonical == other.canonical if isinstance(other, Recurrence) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.canonical)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: a Recurrence is immutable, so parse a new one")

    def __str__(self) -> str:
        return self.canonical

    def __repr__(self) -> str:
        return f"Recurrence.parse({self.canonical!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        text, dialect = self._source
        return _parse, (text, None, self.zone, dialect)


def _parse(text: str, zone: str | None, default_zone: str, dialect: str | None) -> Recurrence:
    recurrence = object.__new__(Recurrence)
    object.__setattr__(recurrence, "_meaning", parsing.parse(text, zone, default_zone, dialect))
    object.__setattr__(recurrence, "_source", (text, dialect))
    return recurrence


def _zone_name(zone: str | ZoneInfo) -> str:
    if zone is UTC:  # type: ignore[comparison-overlap]
        return "UTC"
    name = zone.key if isinstance(zone, ZoneInfo) else zone
    if not isinstance(name, str):
        raise RecurrenceError(f'zone {zone!r} has no IANA name; pass one, such as "Europe/London"')
    return name


def parse_with_default(text: str, zone: str, dialect: str | None = None) -> Recurrence:
    """Like `Recurrence.parse`, but a zone in the text wins over `zone`."""
    return _parse(text, None, zone, dialect)


def instants_of(recurrence: Recurrence) -> Instants:
    """The same set, in epoch seconds."""
    return recurrence._meaning.instants


def ambiguity_of(recurrence: Recurrence) -> str | None:
    """A warning to show, if it named no dialect and another tool would run it on other days."""
    expression = recurrence._meaning.unmarked
    return ambiguity(expression) if expression else None


def is_never(recurrence: Recurrence) -> bool:
    """Whether it was declared as "never"."""
    return isinstance(recurrence._meaning.instants, Never)


def has_fixed_times(recurrence: Recurrence) -> bool:
    """Whether it names local times that each happen once, whatever the clocks do."""
    return recurrence._meaning.fixed


def unit_of(recurrence: Recurrence) -> str | None:
    """The unit, if the recurrence was declared as one."""
    return recurrence._meaning.unit
