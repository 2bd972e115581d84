"""Countdowns, as domain code uses them."""

import json
from collections.abc import Iterable
from datetime import datetime, timedelta

from haspassed.deadlines import Calendars, Start, plan, remaining
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.recurrence import to_seconds
from haspassed.stores.records import Entry
from haspassed.stores.store import Db, blocking
from haspassed.subscriber.keys import Keys, optional_text
from haspassed.subscriber.store_access import StoreAccess
from haspassed.subscriber.work import deadline_of, new_token

LARGEST_PAYLOAD = 64 * 1024
DEEPEST_PAYLOAD = 200


class Countdown(Keys):
    """Keys that each call a handler after some ticks. `Subscriber.countdown` makes one.

    `db` is the caller's SQLAlchemy session or connection: the call then commits or rolls back with it.
    """

    def __init__(self, access: StoreAccess, name: str, zone: str, calendars: Calendars) -> None:
        super().__init__(access, name, zone)
        self._calendars = calendars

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
        now = await self._access.now(db)
        terms = Start(
            "", minutes=minutes, hours=hours, days=days, at=at, whole=whole, repeat=repeat, zone=zone
        )
        text, due = plan(terms, now.timestamp(), self._zone, self._calendars)
        entry = Entry(
            new_token(), to_seconds(now), due, text, _as_json(payload), optional_text("group", group)
        )
        await self._start(keys, entry, replace, db)

    async def remaining(
        self, key: str, event: type[Tick] | None = None, *, db: "Db | None" = None
    ) -> int | None:
        """How many ticks are left: 0 when it is overdue, and None when there is no such key.

        They are ticks of `event`, or else of the unit that it was started in: days, for `at`.
        """
        entry = await self._entry(key, db)
        if entry is None or entry.due is None:
            return None
        now = to_seconds(await self._access.now(db))
        return remaining(deadline_of(entry), now, self._calendars, unit_of_event(event) if event else None)

    start_sync = blocking(start)
    start_many_sync = blocking(start_many)
    remaining_sync = blocking(remaining)


def _as_json(payload: object) -> str | None:
    if payload is None:
        return None
    level = [payload]
    for _ in range(DEEPEST_PAYLOAD + 1):  # a worker reads it back further down the stack than it is written
        nests = {id(each): each for each in level if isinstance(each, dict | list | tuple)}.values()
        level = [item for each in nests for item in (each.values() if isinstance(each, dict) else each)]
        if not nests:
            break
    else:
        raise ValueError(f"payload must be JSON that is nested {DEEPEST_PAYLOAD} deep at most: flatten it")
    try:
        text = json.dumps(payload, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"payload must be JSON: {error}") from None
    if len(text) > LARGEST_PAYLOAD:
        raise ValueError(f"payload is {len(text)} bytes of JSON, and the limit is {LARGEST_PAYLOAD}")
    return text
