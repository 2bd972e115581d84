"""What countdowns and counters have in common."""

from collections.abc import Iterable
from typing import TypeVar

from haspassed.names import check_text
from haspassed.stores.records import Entry
from haspassed.stores.store import Db, Transaction, blocking
from haspassed.subscriber.pending_calls import Call
from haspassed.subscriber.store_access import StoreAccess

_Key = TypeVar("_Key")


class Keys:
    def __init__(self, access: StoreAccess, name: str, zone: str) -> None:
        self._access = access
        self._name = name
        self._zone = zone

    async def cancel(
        self, key: str | None = None, *, group: str | None = None, db: "Db | None" = None
    ) -> None:
        """Remove one key, or every key of a group. One that is not there is no error."""
        if (key is None) == (group is None):
            raise TypeError("give cancel a key or group=, and not both")
        keys, group = None if key is None else [check_text("key", key)], optional_text("group", group)

        def cancel(tx: Transaction) -> None:
            tx.cancel(self._name, key=key, group=group)

        await self._access.write(Call(self._access.subscriber, self._name, keys, group, cancel), db)

    cancel_sync = blocking(cancel)

    async def _start(self, entries: dict[str, Entry], replace: bool, db: "Db | None") -> None:
        def start(tx: Transaction) -> None:
            # In one order, so that two transactions with keys in common cannot deadlock.
            tx.put(self._name, ((key, entries[key]) for key in sorted(entries)), replace=replace)

        await self._access.write(Call(self._access.subscriber, self._name, entries, None, start), db)

    async def _entry(self, key: str, db: "Db | None") -> Entry | None:
        seen = await self._access.look(self._name, check_text("key", key), db)
        return seen.entries([(self._name, key)]).get((self._name, key))


def several(keys: Iterable[_Key]) -> Iterable[_Key]:
    if isinstance(keys, str):
        raise TypeError(f"start_many takes several keys, and {keys!r} is one: use start")
    return keys


def optional_text(what: str, text: str | None) -> str | None:
    return None if text is None else check_text(what, text)
