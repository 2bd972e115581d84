"""What countdowns and counters have in common."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from haspassed.deadlines import Calendars
from haspassed.names import check_text
from haspassed.stores.records import WorkRow
from haspassed.stores.store import Db, Transaction, blocking
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.keys.firings import followed_by, is_running, successor_of
from haspassed.subscriber.run import Call

_Key = TypeVar("_Key")
_FEW = 1000


class Keys:
    def __init__(self, access: StoreAccess, name: str, zone: str, calendars: Calendars) -> None:
        self._access = access
        self._name = name
        self._zone = zone
        self._calendars = calendars

    async def cancel(
        self, key: str | None = None, *, group: str | None = None, db: "Db | None" = None
    ) -> None:
        """Remove one key, or every key of a group. One that is not there is no error."""
        if (key is None) == (group is None):
            raise TypeError("give cancel a key or group=, and not both")
        keys, group = None if key is None else [check_text("key", key)], optional_text("group", group)

        def cancel(tx: Transaction, _: object) -> None:
            tx.cancel([self._name], key=key, group=group)

        await self._access.write(Call(self._access.subscriber, self._name, keys, group, cancel), db)

    cancel_sync = blocking(cancel)

    async def _start(self, rows: dict[str, WorkRow], replace: bool, db: "Db | None") -> None:
        def start(tx: Transaction, keys: Collection[str]) -> None:
            if not replace:
                self._follow_last_firings(tx, rows, keys)
            # In one order, so that two transactions with keys in common cannot deadlock.
            tx.put((rows[key] for key in sorted(keys)), replace=replace)

        await self._access.write(Call(self._access.subscriber, self._name, rows, None, start), db)

    def _follow_last_firings(self, tx: Transaction, rows: dict[str, WorkRow], keys: Collection[str]) -> None:
        """A key whose last firing is running is about to end, so it is started again after that firing."""
        claims = tx.claims([rows[key].subject for key in keys] if len(keys) <= _FEW else None, live=True)
        running = {claim.key: claim for claim in claims if claim.name == self._name and claim.key in keys}
        for row in tx.find([(self._name, key) for key in running], "wait").values():
            if is_running(row, [running[row.key]]) and not successor_of(row, self._calendars):
                tx.put([followed_by(row, rows[row.key])])

    async def _row(self, key: str, db: "Db | None") -> WorkRow | None:
        seen = await self._access.look(self._name, check_text("key", key), db)
        return seen.find([(self._name, key)]).get((self._name, key))


def several(keys: Iterable[_Key]) -> Iterable[_Key]:
    if isinstance(keys, str):
        raise TypeError(f"start_many takes several keys, and {keys!r} is one: use start")
    return keys


def optional_text(what: str, text: str | None) -> str | None:
    return None if text is None else check_text(what, text)
