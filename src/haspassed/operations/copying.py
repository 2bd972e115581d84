"""Copying one subscriber's rows to another store: all of them as of one moment, or none.

Claims and heartbeats stay behind, so work that was in hand is owed in the copy.
"""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from haspassed import host
from haspassed.operations.rows import Row, instant
from haspassed.stores.records import Position, Progress, Tally
from haspassed.stores.store import Store, Transaction, blocking
from haspassed.subscriber.handlers import LONGEST_LOG
from haspassed.subscriber.store_link import describe_trouble

AT_ONCE = 2000

Report = Callable[[int, int], object]  # how many keys are copied, and how many there are


class Contents(NamedTuple):
    keys: dict[str, Tally]
    positions: dict[str, Position]
    runs: int
    controls: str | None

    @classmethod
    def of(cls, tx: Transaction) -> "Contents":
        return cls(tx.tally(0), tx.positions(), len(tx.runs()), tx.controls())


def copy(subscriber: str, source: Store, target: Store, *, simulated: bool, report: Report) -> Row:
    """It works in the calling thread, so that an interrupt rolls it back.

    `source_in_use` says that a replica was on the source, or that the source changed meanwhile.
    """

    def read(old: Transaction) -> tuple[Contents, Progress, bool]:
        contents, progress = Contents.of(old), old.progress() or Progress(False, None)
        if simulated and not progress.simulated:
            progress = Progress(True, int(host.now()) if progress.reached is None else progress.reached)

        def write(new: Transaction) -> None:
            new.follow(progress.simulated)
            new.take_turn()  # a replica that starts there now waits for the commit
            _refuse_use(subscriber, progress.simulated, new)
            new.reach(progress.reached)
            _copy_keys(old, new, contents.keys, report)
            _copy_the_rest(old, new, contents)
            _check(contents, Contents.of(new))

        _prepare(subscriber, progress.simulated, target)
        blocking(target.write)(subscriber, write)
        return contents, progress, bool(old.workers())

    if source.place == target.place:
        raise ValueError(f"the target is in use: it is the store that {subscriber!r} has now")
    contents, progress, had_replicas = blocking(source.snapshot)(subscriber, read)
    return {
        "subscriber": subscriber,
        "keys": sum(tally.live for tally in contents.keys.values()),
        "positions": len(contents.positions),
        "runs": contents.runs,
        "simulated": progress.simulated,
        "reached": instant(progress.reached),
        "source_in_use": had_replicas or blocking(source.read)(subscriber, Contents.of) != contents,
    }


def _prepare(subscriber: str, simulated: bool, target: Store) -> None:
    """One that is refused is not migrated either."""
    try:
        blocking(target.read)(subscriber, partial(_refuse_use, subscriber, simulated))
        blocking(target.migrate)()
    except (ValueError, PermissionError):
        raise
    except Exception as error:
        raise ConnectionError(f"at the target, {describe_trouble(error)}") from None


def _refuse_use(subscriber: str, simulated: bool, tx: Transaction) -> None:
    """A store that was reset is free. So is one that only other subscribers use."""
    progress = tx.progress() or Progress(simulated, None)
    if progress.reached is not None or tx.workers() or tx.positions() or tx.tally(0) or tx.runs():
        remedy = "`haspassed reset` it first" if progress.simulated else "copy to an empty database"
        raise ValueError(f"the target is in use: it has rows of {subscriber!r} already; {remedy}")
    if progress.simulated != simulated:
        kind = "a fake" if progress.simulated else "the real"
        raise ValueError(f"the target is in use: {subscriber!r} follows {kind} clock there, for good")


def _copy_keys(old: Transaction, new: Transaction, tallies: dict[str, Tally], report: Report) -> None:
    done, total = 0, sum(tally.live for tally in tallies.values())
    for name in sorted(tallies):
        last = ""
        while keys := old.keys(name, last, AT_ONCE):
            entries = old.entries([(name, key) for key in keys])
            new.put(name, [(key, entry) for (_, key), entry in entries.items()], replace=False)
            last, done = keys[-1], done + len(keys)
            report(done, total)


def _copy_the_rest(old: Transaction, new: Transaction, contents: Contents) -> None:
    for name, position in contents.positions.items():
        new.move(name, None, position)
    if contents.controls is not None:
        new.set_controls(contents.controls)
    for name, runs in groupby(old.runs(), attrgetter("name")):
        new.record(name, list(runs), LONGEST_LOG)
    last = "", ""
    while latest := old.last_runs_after(last, AT_ONCE):
        new.record_last(latest, 0)
        last = next(reversed(latest))


def _check(expected: Contents, found: Contents) -> None:
    for what, old, new in zip(Contents._fields, expected, found, strict=True):
        if old != new:
            raise OSError(f"nothing was copied, as the target's {what} came to {new}, and not {old}")
