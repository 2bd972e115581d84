"""The view and the changes, in SQL on one connection. Async engines run this same code."""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from haspassed.stores import records
from haspassed.stores.records import Change, Conflict, Entry, Failure, Keyed, Position, Progress, RunRecord
from haspassed.stores.statements import ENTRY_COLUMNS, POSITION_COLUMNS, Statements

KEYS_AT_ONCE = 10_000

# The first half of an advisory lock's number: "hasp". The second names the subscriber.
_LOCK_CLASS = 0x68617370
_MARK = sa.text("SELECT pg_advisory_xact_lock_shared(:lock)")
_END_MARKED = sa.text(
    """
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = :lock
      AND datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()
    """
)


class SqlState:
    def __init__(self, connection: sa.Connection, statements: Statements) -> None:
        self._connection = connection
        self._sql = statements

    def progress(self, subscriber: str) -> Progress | None:
        row = self._run(self._sql.progress, subscriber).first()
        return Progress(*row) if row else None

    def positions(self, subscriber: str) -> dict[str, Position]:
        rows = self._run(self._sql.positions, subscriber)
        return {row[0]: Position(row[1], row[2], _failure(row)) for row in rows}

    def entry(self, subscriber: str, name: str, key: str) -> Entry | None:
        found = _entries(self._run(self._sql.entry, subscriber, _name=name, _key=key))
        return found[0][1] if found else None

    def earliest(self, subscriber: str, name: str, limit: int) -> list[Keyed]:
        return _entries(self._run(self._sql.earliest, subscriber, _name=name, _limit=limit))

    def failing(self, subscriber: str, name: str, limit: int) -> list[Keyed]:
        return _entries(self._run(self._sql.failing, subscriber, _name=name, _limit=limit))

    def tally(self, subscriber: str, through: int) -> dict[str, records.Tally]:
        rows = self._run(self._sql.tally, subscriber, _through=through)
        return {name: records.Tally(*counts) for name, *counts in rows}

    def runs(self, subscriber: str) -> list[RunRecord]:
        return [RunRecord(*row) for row in self._run(self._sql.runs, subscriber)]

    def mark(self, subscriber: str) -> None:
        """Let the replica that takes over find this transaction."""
        if self._sql.on_postgresql:
            self._connection.execute(_MARK, self._lock(subscriber))

    def apply(self, changes: Sequence[Change]) -> None:
        sql, execute = self._sql, self._connection.execute
        for change in changes:
            subscriber = change.subscriber
            match change:
                case records.Take():
                    self._take(change)
                case records.Move():
                    self._move(change)
                case records.Start():
                    self._start(change)
                case records.Record():
                    self._record(change)
                case records.Follow():
                    execute(sql.follow, {"subscriber": subscriber, "simulated": change.simulated})
                case records.Reach():
                    self._run(sql.reach, subscriber, _instant=change.instant)
                case records.Cancel():
                    self._cancel(change)
                case records.Retry(key=None):
                    self._run(sql.retry_position, subscriber, _name=change.name)
                    self._run(sql.retry_keys, subscriber, _name=change.name)
                case records.Retry():
                    self._run(sql.retry_key, subscriber, _name=change.name, _key=change.key)
                case records.TakeOver() if sql.on_postgresql:
                    execute(_END_MARKED, self._lock(subscriber))

    def _move(self, change: records.Move) -> None:
        old, values = change.old, dict(zip(POSITION_COLUMNS, _flat(change.new), strict=True))
        if old is None:
            row = {"subscriber": change.subscriber, "name": change.name, **values}
            self._connection.execute(self._sql.add_position, row)
            return
        where = {"_name": change.name, "_through": old.through, "_offset": old.offset}
        if self._run(self._sql.move, change.subscriber, **where, **values).rowcount != 1:
            raise Conflict

    def _take(self, change: records.Take) -> None:
        (first, entry), (last, _) = change.entries[0], change.entries[-1]
        if len(change.entries) == 1:
            statement, where = self._sql.take_one, {"_key": first, "_token": entry.token}
        else:
            # A batch is a stretch of the due index, so that no plan can make this scan more.
            tokens = json.dumps(list({entry.token for _, entry in change.entries}))
            statement = self._sql.take_many
            where = {"_due": entry.due, "_first": first, "_last": last, "_tokens": tokens}
        if self._run(statement, change.subscriber, _name=change.name, **where).rowcount != len(
            change.entries
        ):
            raise Conflict

    def _cancel(self, change: records.Cancel) -> None:
        delete, any_left = self._sql.cancel_group if change.key is None else self._sql.cancel_key
        which = {"_name": change.name, "_key": change.key, "_group": change.group}
        # PostgreSQL's DELETE waits for a handler that has taken a row, and misses the one put in its place.
        while True:
            deleted = self._run(delete, change.subscriber, **which).rowcount
            if (deleted and change.key) or not self._run(any_left, change.subscriber, **which).scalar():
                return

    def _start(self, change: records.Start) -> None:
        statement = self._sql.start_replacing if change.replace else self._sql.start_keeping
        values = {f"_{name}": value for name, value in zip(ENTRY_COLUMNS, _flat(change.entry), strict=True)}
        for index in range(0, len(change.keys), KEYS_AT_ONCE):
            keys = json.dumps(change.keys[index : index + KEYS_AT_ONCE], ensure_ascii=False)
            self._run(statement, change.subscriber, _name=change.name, _keys=keys, **values)

    def _record(self, change: records.Record) -> None:
        rows = [{"subscriber": change.subscriber, **run._asdict()} for run in change.runs]
        self._connection.execute(self._sql.record, rows)
        for name, number in {run.name: run.number for run in change.runs}.items():
            self._run(
                self._sql.forget_runs, change.subscriber, _name=name, _number=number - records.KEPT_RUNS
            )

    def _lock(self, subscriber: str) -> dict[str, int]:
        return {"lock": _LOCK_CLASS << 32 | self._sql.tables.lock_id(subscriber)}

    def _run(self, statement: sa.Executable, subscriber: str, **values: object) -> Any:
        return self._connection.execute(statement, {"_subscriber": subscriber, **values})


def is_one_statement(changes: Sequence[Change]) -> bool:
    """Whether they are all or nothing even with no transaction around them."""
    match changes:
        case [records.Follow() | records.Reach() | records.Move() | records.Take(entries=[_])]:
            return True
        case [records.Start(keys=keys)]:
            return len(keys) <= KEYS_AT_ONCE
    return False


def _flat(record: Entry | Position) -> tuple[object, ...]:
    return *record[:-1], *(record.failure or (None, None, None, None))


def _failure(row: Sequence[Any]) -> Failure | None:
    return None if row[-2] is None else Failure(*row[-4:])


def _entries(rows: Any) -> list[Keyed]:
    return [(row[0], Entry._make((*row[1:7], _failure(row)))) for row in rows.all()]
