"""Countdowns and counters, as domain code uses them."""

import json
from collections.abc import Iterable
from datetime import datetime, timedelta

from haspassed.events.series import unit_series
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.names import check_text
from haspassed.recurrence import find_zone, to_seconds
from haspassed.stores.interface import Db
from haspassed.stores.records import Cancel, Entry, Start
from haspassed.subscriber.blocking import blocking
from haspassed.subscriber.keeper import Keeper
from haspassed.subscriber.terms import Terms, agree, new_token, rewritten

LARGEST_PAYLOAD = 64 * 1024


class _Keyed:
    def __init__(self, keeper: Keeper, name: str, zone: str) -> None:
        self._keeper = keeper
        self._name = name
        self._zone = zone

    async def cancel(
        self, key: str | None = None, *, group: str | None = None, db: "Db | None" = None
    ) -> None:
        """Remove one key, or every key of a group. One that is not there is no error."""
        if (key is None) == (group is None):
            raise TypeError("give cancel a key or group=, and not both")
        change = Cancel(self._keeper.subscriber, self._name, _optional("key", key), _optional("group", group))
        await self._keeper.write(change, db)

    cancel_sync = blocking(cancel)

    async def _start(self, keys: Iterable[str], entry: Entry, replace: bool, db: "Db | None") -> None:
        if isinstance(keys, str):
            raise TypeError(f"start_many takes several keys, and {keys!r} is one: use start")
        # In one order, so that two transactions with keys in common cannot deadlock.
        distinct = sorted({check_text("key", key) for key in keys})
        await self._keeper.write(Start(self._keeper.subscriber, self._name, distinct, entry, replace), db)

    async def _entry(self, key: str, db: "Db | None") -> Entry | None:
        return await self._keeper.entry(self._name, check_text("key", key), db)


class Countdown(_Keyed):
    """Keys that each call a handler after some ticks. `Subscriber.countdown` makes one.

    `db` is the caller's SQLAlchemy session or connection: the call then commits or rolls back with it.
    """

    async def start(
        self,
        key: str,
        *,
        minutes: int | None = None,
        hours: int | None = None,
        days: int | None = None,
        at: datetime | str | None = None,
        whole: bool = False,
        repeat: int | timedelta | None = None,
        payload: object = None,
        group: str | None = None,
        zone: str | None = None,
        replace: bool = True,
        db: "Db | None" = None,
    ) -> None:
        """Fire on the n-th tick of one unit from now, or once time has reached `at`.

        `whole` does not count the unit that is under way, so the countdown is never early. `repeat`, in
        ticks of the same unit or as a timedelta, fires it again until it is cancelled. `payload` is JSON.
        A live key is replaced, unless `replace` is false.
        """
        await self.start_many(
            [key],
            minutes=minutes,
            hours=hours,
            days=days,
            at=at,
            whole=whole,
            repeat=repeat,
            payload=payload,
            group=group,
            zone=zone,
            replace=replace,
            db=db,
        )

    async def start_many(
        self,
        keys: Iterable[str],
        *,
        minutes: int | None = None,
        hours: int | None = None,
        days: int | None = None,
        at: datetime | str | None = None,
        whole: bool = False,
        repeat: int | timedelta | None = None,
        payload: object = None,
        group: str | None = None,
        zone: str | None = None,
        replace: bool = True,
        db: "Db | None" = None,
    ) -> None:
        """Start all of the keys, or none, on the same terms. See `start`."""
        now = await self._keeper.now(db)
        delays = {"minute": minutes, "hour": hours, "day": days}
        terms, due = agree(now, find_zone(zone or self._zone).name, delays, at, whole=whole, repeat=repeat)
        entry = Entry(0, to_seconds(now), payload=_as_json(payload), group=_optional("group", group))
        await self._start(keys, rewritten(entry, terms, due), replace, db)

    async def remaining(
        self, key: str, event: type[Tick] | None = None, *, db: "Db | None" = None
    ) -> int | None:
        """How many ticks are left: 0 when it is overdue, and None when there is no such key.

        They are ticks of `event`, or else of the unit that it was started in: days, for `at`.
        """
        entry = await self._entry(key, db)
        if entry is None or entry.due is None:
            return None
        terms = Terms.read(entry.terms)
        series = unit_series(unit_of_event(event) if event else terms.unit or "day", terms.zone)
        return series.instants.count(to_seconds(await self._keeper.now(db)), entry.due)

    start_sync = blocking(start)
    start_many_sync = blocking(start_many)
    remaining_sync = blocking(remaining)


class Counter(_Keyed):
    """Keys that count the ticks since they were started. `Subscriber.counter` makes one."""

    async def start(
        self, key: str, *, group: str | None = None, replace: bool = True, db: "Db | None" = None
    ) -> None:
        """Count from now. A live key goes back to zero, unless `replace` is false."""
        await self.start_many([key], group=group, replace=replace, db=db)

    async def start_many(
        self, keys: Iterable[str], *, group: str | None = None, replace: bool = True, db: "Db | None" = None
    ) -> None:
        """Start all of the keys, or none. See `start`."""
        entry = Entry(new_token(), to_seconds(await self._keeper.now(db)), group=_optional("group", group))
        await self._start(keys, entry, replace, db)

    async def count(self, key: str, event: type[Tick], *, db: "Db | None" = None) -> int | None:
        """How many ticks of `event` there have been since the start; None when there is no such key."""
        series = unit_series(unit_of_event(event), self._zone)
        entry = await self._entry(key, db)
        return entry and series.instants.count(entry.started, to_seconds(await self._keeper.now(db)))

    start_sync = blocking(start)
    start_many_sync = blocking(start_many)
    count_sync = blocking(count)


def _optional(what: str, text: str | None) -> str | None:
    return None if text is None else check_text(what, text)


def _as_json(payload: object) -> str | None:
    if payload is None:
        return None
    try:
        text = json.dumps(payload, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"payload must be JSON: {error}") from None
    if len(text) > LARGEST_PAYLOAD:
        raise ValueError(f"payload is {len(text)} bytes of JSON, and the limit is {LARGEST_PAYLOAD}")
    return text
