"""What countdowns and counters have in common."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

from haspassed.deadlines import Calendars
from haspassed.names import check_text
from haspassed.stores.records import WorkRow
from haspassed.stores.store import Db, blocking
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.keys.starting import start_keys
from haspassed.subscriber.run import Call

_Key = TypeVar("_Key")
MOST_STARTED = 1_000_000  # in one call, as all are held in memory


class Keys:
    def __init__(self, access: StoreAccess, name: str, zone: str, calendars: Calendars) -> None:
        self._access = access
        self._name = name
        self._zone = zone
        self._calendars = calendars

    async def cancel(
        self, key: str | None = None, *, group: str | None = None, db: "Db | None" = None
    ) -> int:
        """Remove one key, or every key of a group, and return how many were removed."""
        if (key is None) == (group is None):
            raise TypeError("give cancel a key or group=, and not both")
        return await cancel(
            self._access, self._name, optional_text("key", key), optional_text("group", group), db
        )

    cancel_sync = blocking(cancel)

    def _starting(
        self, rows: dict[str, WorkRow], replace: bool, known: Known | None = None
    ) -> Call[WorkRow | None]:
        known = Known(self._calendars) if known is None else known
        start = partial(start_keys, rows, replace, known)
        groups = {key: row.group_name for key, row in rows.items() if row.group_name is not None}
        return Call(self._access.subscriber, self._name, rows, None, start, groups, known)

    async def _row(self, key: str, db: "Db | None", known: Known | None = None) -> WorkRow | None:
        seen = await self._access.look(self._name, check_text("key", key), db, known=known)
        return seen.find([(self._name, key)]).get((self._name, key))


async def cancel(
    access: StoreAccess, name: str | None, key: str | None, group: str | None, db: "Db | None"
) -> int:
    keys = None if key is None else [key]
    call = Call(access.subscriber, name, keys, group, lambda tx, _: tx.cancel(name, key=key, group=group))
    return await access.answer(call, db)


def several(keys: Iterable[_Key]) -> Iterator[_Key]:
    if isinstance(keys, str):
        raise TypeError(f"start_many takes several keys, and {keys!r} is one: use start")
    for number, key in enumerate(keys):
        if number == MOST_STARTED:
            raise ValueError(
                f"start_many was given more than {MOST_STARTED:,} keys, the limit: use several calls"
            )
        yield key


def optional_text(what: str, text: str | None) -> str | None:
    return None if text is None else check_text(what, text)
