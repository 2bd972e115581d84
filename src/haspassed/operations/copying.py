"""Copying one subscriber's rows to another store: all of them as of one moment, or none.

Claims and heartbeats stay behind, so work that was running is due in the copy.
"""

from collections.abc import Callable
from functools import partial

from haspassed import host
from haspassed.operations.rows import Row, instant
from haspassed.stores.records import Progress, WorkRow
from haspassed.stores.sql import SqlTransaction
from haspassed.stores.store import Store, Transaction, blocking, refuse_moved
from haspassed.subscriber.worker.link import describe_trouble

TABLES = "work", "handlers", "calendars", "history", "outbox", "received"

Report = Callable[[int, int], object]  # how many rows of work are copied, and how many there are


def copy(subscriber: str, source: Store, target: Store, *, simulated: bool, report: Report) -> Row:
    """Copy a subscriber's rows. This runs in the calling thread, so that an interrupt rolls it back.

    In the result, `source_in_use` says that a replica was on the source, or that the source changed
    meanwhile.
    """

    def read(old: Transaction) -> tuple[tuple[dict[str, int], list[WorkRow]], Progress, bool]:
        contents, progress = _contents(old), old.progress() or Progress(False)
        if not simulated:
            refuse_moved(subscriber, progress)
        elif not progress.simulated:
            reached = int(host.now()) if progress.reached is None else progress.reached
            progress = progress._replace(simulated=True, reached=reached, peers="", own="")

        def write(new: Transaction) -> None:
            new.follow(progress.simulated)
            new.progress(lock=True)  # a replica that starts there now waits for the commit
            _refuse_use(subscriber, progress.simulated, new)
            for field in "arrivals", "peers", "own":
                new.set_progress(field, getattr(progress, field))
            if progress.reached is not None:
                new.reach(progress.reached)
            _copy_rows(old, new, contents[0], report)

        _prepare(subscriber, progress.simulated, target)
        blocking(target.write)(subscriber, write)
        return contents, progress, bool(old.workers())

    if source.place == target.place:
        raise ValueError(f"the target is in use: it is the store that {subscriber!r} has now")
    contents, progress, had_replicas = blocking(source.snapshot)(subscriber, read)
    sizes, ticks = contents
    return {
        "subscriber": subscriber,
        "keys": sizes["work"] - len(ticks),
        "positions": sum(row.kind == "tick" for row in ticks),
        "runs": sizes["history"],
        "simulated": progress.simulated,
        "reached": instant(progress.reached),
        "source_in_use": had_replicas or blocking(source.read)(subscriber, _contents) != contents,
    }


def mark(subscriber: str, source: Store, moved_to: str) -> str:
    """Record in the source where the subscriber has moved to, or undo that with "". Return the old value."""
    before = blocking(source.read)(subscriber, lambda tx: tx.progress() or Progress(False)).moved_to

    def change(tx: Transaction) -> None:
        tx.follow(False)
        tx.set_progress("moved_to", moved_to)

    if moved_to != before:
        blocking(source.write)(subscriber, change)
    return before


def _contents(tx: Transaction) -> tuple[dict[str, int], list[WorkRow]]:
    """Return each table's row count, and the tick handlers' rows. Missing tables count as empty."""
    return {table: tx.size(table) if isinstance(tx, SqlTransaction) else 0 for table in TABLES}, tx.ticks()


def _prepare(subscriber: str, simulated: bool, target: Store) -> None:
    try:
        blocking(target.read)(subscriber, partial(_refuse_use, subscriber, simulated))
        blocking(target.migrate)()
    except (ValueError, PermissionError):
        raise
    except Exception as error:
        raise ConnectionError(f"at the target, {describe_trouble(error)}") from None


def _refuse_use(subscriber: str, simulated: bool, tx: Transaction) -> None:
    """Raise if the target has this subscriber's rows, or the wrong kind of clock.

    Other subscribers are fine.
    """
    progress = tx.progress() or Progress(simulated)
    if progress.reached is not None or tx.workers() or any(_contents(tx)[0].values()):
        remedy = "`haspassed reset` it first" if progress.simulated else "copy to an empty database"
        raise ValueError(f"the target is in use: it has rows of {subscriber!r} already; {remedy}")
    if progress.simulated != simulated:
        kind = "a fake" if progress.simulated else "the real"
        raise ValueError(f"the target is in use: {subscriber!r} follows {kind} clock there, for good")


def _copy_rows(old: Transaction, new: Transaction, sizes: dict[str, int], report: Report) -> None:
    assert isinstance(old, SqlTransaction)
    assert isinstance(new, SqlTransaction)
    for table, size in sizes.items():
        done = 0
        for rows in old.dump(table):
            new.load(table, rows)
            if table == "work":
                report(done := done + len(rows), size)
        if (copied := new.size(table)) != size:
            raise OSError(
                f"nothing was copied, as the target's {table} came to {copied} rows, and not {size}"
            )
