"""Removing every trace of a key, or of a group's keys."""

from haspassed.stores.records import NEVER, Named, subject_of
from haspassed.stores.store import Db, Transaction
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.run import Call


async def erase(access: StoreAccess, key: str | None, group: str | None, db: "Db | None") -> int:
    keys = set[Named]()
    if (run := access.run(db)) and group is not None:  # the running keys may be deleted already
        keys |= {row.named for row in run.work.rows if row.group_name == group}

    def erase_history(tx: Transaction) -> None:
        tx.erase_history(key, group, keys)

    def change(tx: Transaction, _: object) -> int:
        """Delete until nothing is left: while a delete waits for a handler, that may start another key."""
        removed, live = 0, _live(tx, key, group)
        while True:
            if group is None:
                removed += sum(tx.cancel(name, key=key) for name, _ in live)
            else:
                keys.update(tx.keys_ever_in(group))
                removed += tx.cancel(None, group=group)
                keys.update(tx.keys_ever_in(group))
                keys.difference_update(_keys_to_spare(tx, keys))
            subjects = sorted({subject_of(text) for _, text in keys} if key is None else [subject_of(key)])
            tx.erase_events(subjects)
            if not (live := _live(tx, key, group)):
                erase_history(tx)
                tx.wake(subjects)
                return removed

    call = Call(access.subscriber, None, None if key is None else [key], group, change)
    call.after_the_history = erase_history
    return await access.answer(call, db)


def _live(tx: Transaction, key: str | None, group: str | None) -> list[Named]:
    if group is not None:
        return [row.named for row in tx.in_group(group, (-NEVER, "", ""), 1)]
    return [
        row.named
        for row in tx.find([(name, key or "") for name in tx.names()]).values()
        if row.kind != "event"
    ]


def _keys_to_spare(tx: Transaction, keys: set[Named]) -> list[Named]:
    """Return the keys of a cancelled group that must not be erased.

    These have left the group, or have the same text as a live key in another group.
    """
    live = tx.find([(name, text) for name in tx.names() for text in {text for _, text in keys}])
    in_another = {row.key for row in live.values() if row.group_name is not None}
    return [named for named in keys if named in live or named[1] in in_another]
