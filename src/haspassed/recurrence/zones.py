"""Time zones from the tzdata package, each with a table of its clock changes."""

import re
import struct
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from io import BytesIO
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import tzdata  # type: ignore[import-untyped]

from .errors import RecurrenceError, quote
from .instants import DAY, FIRST_INSTANT, LAST_INSTANT
from .text import clean

TZDATA_VERSION: str = tzdata.IANA_VERSION


class _PackagedZoneInfo(ZoneInfo):
    """A ZoneInfo that pickles and copies by name, which one read from a file cannot."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _tzinfo, (self.key,)


class Zone:
    """A zone as a row of spans: `offsets[i]` holds from `starts[i]` until just before `starts[i + 1]`."""

    def __init__(self, name: str) -> None:
        data = files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes()
        self.name = name
        self.tzinfo: ZoneInfo = _PackagedZoneInfo.from_file(BytesIO(data), key=name)
        changes: list[int] = []
        for a, b in self._brackets(_listed_changes(data)):
            # Most changes come 52 or 53 weeks after the last but one, which saves a search.
            guesses = [t + weeks * 7 * DAY for t in changes[-2:-1] for weeks in (52, 53)]
            changes.append(self._change(a, b, guesses))
        self.starts = [FIRST_INSTANT, *changes, LAST_INSTANT + 1]
        self.offsets = [self._probe(start) // timedelta(seconds=1) for start in self.starts[:-1]]
        self._recent = 0, 0, 0  # the span last asked about: its start, end and offset

    def __repr__(self) -> str:
        return f"Zone({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return find_zone, (self.name,)

    def span(self, t: int) -> int:
        """The index of the span that holds t, or of the nearest one outside the years covered."""
        return bisect_right(self.starts, t, 1, len(self.offsets)) - 1

    def offset(self, t: int) -> int:
        """Seconds east of UTC at t."""
        start, end, offset = self._recent
        if not start <= t < end:
            span = self.span(t)
            self._recent = _, _, offset = self.starts[span], self.starts[span + 1], self.offsets[span]
        return offset

    def _probe(self, t: int) -> timedelta:
        return datetime.fromtimestamp(t, self.tzinfo).utcoffset() or timedelta()

    def _brackets(self, listed: list[int]) -> list[tuple[int, int]]:
        """Intervals (a, b] that each hold one clock change."""
        probes = [FIRST_INSTANT, *(t + side for t in listed for side in (-1, 0))]
        # After the listed changes a yearly rule takes over, whose two changes are months apart.
        probes += [*range(probes[-1], LAST_INSTANT, 60 * DAY), LAST_INSTANT]
        probed = [(t, self._probe(t)) for t in probes]
        return [(a, b) for (a, before), (b, after) in pairwise(probed) if before != after]

    def _change(self, a: int, b: int, guesses: list[int]) -> int:
        for t in guesses:
            if a < t <= b and self._probe(t - 1) != self._probe(t):
                return t
        before = self._probe(a)
        return a + bisect_left(range(a, b), True, key=lambda t: self._probe(t) != before)


def _listed_changes(data: bytes) -> list[int]:
    """The transition times in a TZif file (RFC 8536). zoneinfo keeps them to itself."""
    header = struct.Struct(">20x6l")
    ut_flags, standard_flags, leaps, times, types, characters = header.unpack_from(data)
    second_header = header.size + ut_flags + standard_flags + 8 * leaps + 5 * times + 6 * types + characters
    times = header.unpack_from(data, second_header)[3]
    listed = struct.unpack_from(f">{times}q", data, second_header + header.size)
    return [t for t in listed if FIRST_INSTANT < t <= LAST_INSTANT]


@cache
def zone_names() -> dict[str, str]:
    """Every zone's name, by its lower-case spelling."""
    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text("ascii").split()}


_load = cache(Zone)


def _tzinfo(name: str) -> ZoneInfo:
    return find_zone(name).tzinfo


def find_zone(zone: str | ZoneInfo) -> Zone:
    """The zone with this IANA name, in any letter case. Of a ZoneInfo, only the key is used."""
    name = "UTC" if zone is UTC else getattr(zone, "key", zone)  # type: ignore[comparison-overlap]
    if not isinstance(name, str):
        raise RecurrenceError(f'zone {zone!r} has no IANA name; pass one, such as "Europe/London"')
    names = zone_names()
    known = names.get(name.lower()) or names.get(clean(name, "zone").lower())
    if known is None:
        raise RecurrenceError(f"zone {quote(name.strip())} {_why_unknown(' '.join(name.lower().split()))}")
    return _load(known)


def agreed_zone(names: list[str], default: str) -> Zone:
    """The one zone that all the names mean, or the default when there are none."""
    first, *others = map(find_zone, names or [default])
    for other in others:
        if other.name != first.name:
            raise RecurrenceError(
                f'zone "{other.name}" in the declaration contradicts zone "{first.name}"; give only one'
            )
    return first


def _why_unknown(name: str) -> str:
    example = 'an IANA name such as "Europe/London"'
    if re.search(r"(standard|daylight|summer) time|time zone \d|^\((utc|gmt)", name):
        return f"is a Windows zone name; use {example}"
    if re.match(r"(utc|gmt)? ?[+-]\d", name):
        return f"is an offset, which knows nothing of clock changes; use {example}"
    names = zone_names()
    spellings = {key.rpartition("/")[2]: known for key, known in names.items()} | names
    nearest = get_close_matches(name[:80].replace(" ", "_"), spellings, n=1, cutoff=0.8)
    fix = f'did you mean "{spellings[nearest[0]]}"?' if nearest else f"use {example}"
    return f"is not in tzdata {TZDATA_VERSION}; {fix}"
