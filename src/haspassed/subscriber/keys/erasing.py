"""Removing every trace of a key, or of a group's keys."""

from haspassed.stores.records import Named, subject_of
from haspassed.stores.store import Db, Transaction
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.run import Call


async def erase(access: StoreAccess, key: str | None, group: str | None, db: "Db | None") -> int:
    keys = set[Named]()
    if (run := access.run(db)) and group is not None:  # its own keys may have left the table already
        keys |= {row.named for row in run.work.rows if row.group_name == group}

    def erase_history(tx: Transaction) -> None:
        tx.erase_history(key, group, keys)

    def change(tx: Transaction, _: object) -> int:
        """The keys go first. That waits for a running handler with `db`, whose history then goes too."""
        if group is None:
            found = tx.find([(name, key or "") for name in tx.names()]).values()
            removed = sum(tx.cancel(row.name, key=key) for row in found if row.kind != "event")
        else:
            keys.update(tx.keys_ever_in(group))
            removed = tx.cancel(None, group=group)
            keys.update(tx.keys_ever_in(group))
        subjects = sorted({subject_of(text) for _, text in keys} if key is None else [subject_of(key)])
        tx.erase_events(subjects)
        erase_history(tx)
        tx.wake(subjects)
        return removed

    call = Call(access.subscriber, None, None if key is None else [key], group, change)
    call.after_the_history = erase_history
    return await access.answer(call, db)
