"""The verbs of a transaction, in SQL on one connection. Async engines run this same code."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import sqlalchemy as sa

from haspassed.deadlines import needs_new_format
from haspassed.stores.records import (
    Claim,
    Conflict,
    Entry,
    Failure,
    Keyed,
    Locked,
    Named,
    Position,
    Progress,
    RunRecord,
    Sequel,
    Tally,
    Turn,
    Wait,
)
from haspassed.stores.statements import NO_HEAD, POSITION_COLUMNS, Statements
from haspassed.stores.store import LOCK_PATIENCE, Action, Lock, Place, Span
from haspassed.stores.tables import BAND
from haspassed.stores.transactions import worker_errors

KEYS_AT_ONCE = 1000
_MORE = "\n"

# Each transaction of a worker's holds the advisory lock whose number is the worker's.
_END_TRANSACTIONS = sa.text(
    """
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = :worker
      AND usename = current_user AND pid <> pg_backend_pid()
    """
)

_SAVE, _UNDO = sa.text("SAVEPOINT haspassed"), sa.text("ROLLBACK TO SAVEPOINT haspassed")
_RELEASE = sa.text("RELEASE SAVEPOINT haspassed")
_HURRY = sa.text(f"SET LOCAL lock_timeout = '{LOCK_PATIENCE}s'")
_WAIT_AGAIN = sa.text("SET LOCAL lock_timeout TO DEFAULT")

Execute = Callable[[sa.Executable, dict[str, Any]], Any]


class SqlTransaction:
    def __init__(self, execute: Execute, statements: Statements, subscriber: str, *, migrated: bool) -> None:
        self._execute = execute
        self._sql = statements
        self._subscriber = subscriber
        self._migrated = migrated

    def of(self, subscriber: str) -> "SqlTransaction":
        return SqlTransaction(self._execute, self._sql, subscriber, migrated=self._migrated)

    def impatiently(self, change: Action[object]) -> None:
        if not self._sql.on_postgresql:
            change(self)
            return
        self._execute(_SAVE, {})
        self._execute(_HURRY, {})
        try:
            with worker_errors(Exception):
                change(self)
        except Locked:
            self._execute(_UNDO, {})
            raise
        self._execute(_WAIT_AGAIN, {})
        self._execute(_RELEASE, {})

    def progress(self) -> Progress | None:
        row = self._run(self._sql.progress).first()
        return Progress(*row) if row else None

    def follow(self, simulated: bool) -> None:
        self._execute(self._sql.follow, {"subscriber": self._subscriber, "simulated": simulated})
        self._execute(self._sql.add_turn, {"subscriber": self._subscriber})

    def reach(self, instant: int | None) -> None:
        if instant is not None:
            self._run(self._sql.reach, _instant=instant)
        self._run(self._sql.listen)

    def rewind(self, instant: int) -> None:
        self._run(self._sql.rewind, _instant=instant)
        self._run(self._sql.listen)

    def take_turn(self) -> Turn | None:
        if self._migrated and (turn := self._run(self._sql.turn).first()) and (progress := self.progress()):
            return Turn(progress.reached, turn.reached != progress.reached, turn.controls)
        return None

    def controls(self) -> str | None:
        return self._run(self._sql.controls).scalar() if self._migrated else None

    def set_controls(self, text: str) -> None:
        self._run(self._sql.set_controls, _controls=text)

    def erase(self) -> None:
        for statement in self._sql.erase:
            self._run(statement)

    def positions(self) -> dict[str, Position]:
        rows = map(tuple, self._run(self._sql.positions).all())
        return {row[0]: Position(row[1], row[2], _failure(*row[3:])) for row in rows}

    def move(self, name: str, old: Position | None, new: Position) -> None:
        values = dict(zip(POSITION_COLUMNS, (*new[:2], *_columns(new.failure)), strict=True))
        if old is None:
            self._execute(self._sql.add_position, {"subscriber": self._subscriber, "name": name, **values})
        elif not self._run(
            self._sql.move, _name=name, _through=old.through, _offset=old.offset, **values
        ).rowcount:
            raise Conflict

    def remove_position(self, name: str) -> None:
        self._run(self._sql.remove_position, _name=name)

    def entries(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, Entry]:
        rows = self._with_rows(self._sql.entries[lock], wanted).all()
        found = {(row[0], row[1]): _entry(row[2:]) for row in rows}
        # A statement that waits for a row's taker misses the row that was put in its place.
        missing = [named for named in wanted if named not in found] if lock == "wait" else []
        if missing and (replaced := self.entries(missing)):
            found |= self.entries(list(replaced), lock)
        return found

    def keys(self, name: str, after: str, limit: int) -> list[str]:
        return [key for (key,) in self._run(self._sql.keys, _name=name, _key=after, _limit=limit).all()]

    def heads(
        self, names: tuple[str, ...], wait: Wait | None, limit: int, since: float | None = None
    ) -> list[tuple[float, int]]:
        band, values = _band(wait), {"_rows": _numbered(names), "_count": len(names), "_limit": limit}
        values |= _stretch(band, None if since is None else (since, ""))
        rows = self._run(self._sql.heads[wait is None], **values) if names else []
        return [(head - band, index) for head, index in rows if head != NO_HEAD]

    def line(self, name: str, wait: Wait | None, after: Place | None, limit: int) -> list[Place]:
        band = _band(wait)
        rows = self._run(self._sql.line[wait is None], _name=name, _limit=limit, **_stretch(band, after))
        return [(at - band, key) for at, key in rows.all()]

    def page(
        self, name: str, waits: tuple[Wait, Wait] | None, group: str | None, after: Place | None, limit: int
    ) -> list[Keyed]:
        (due, key), (first, last) = after or (-BAND, ""), waits or (None, None)
        values = {"_group": group, "_low": _band(first) - BAND // 2, "_high": _band(last) + BAND // 2}
        statement = self._sql.page[waits is None, group is not None]
        rows = self._run(statement, _name=name, _after=due, _key=key, _limit=limit, **values)
        return [(row[0], _entry(row[1:])) for row in rows.all()]

    def count(self, name: str, wait: Wait | None, spans: Sequence[Span], most: int) -> list[int]:
        band = _band(wait)
        rows = json.dumps([(index, band + int(a), band + int(b)) for index, (a, b) in enumerate(spans)])
        statement = self._sql.count[wait is None]
        counts = self._run(statement, _name=name, _rows=rows, _count=len(spans), _limit=most).all()
        return [count for _, count in sorted(map(tuple, counts))]

    def names(self) -> list[str]:
        names = [""]
        while (name := self._run(self._sql.next_name, _name=names[-1]).scalar()) is not None:
            names.append(name)
        return names[1:]

    def last(self, name: str) -> int:
        return self._run(self._sql.last, _name=name).scalar() or 0

    def put(self, name: str, keyed: Iterable[Keyed], *, replace: bool = True) -> None:
        rest = iter(keyed)
        while some := list(islice(rest, KEYS_AT_ONCE)):
            rows = [(name, key, *_row(entry)) for key, entry in some]
            if any(
                terms and (_MORE in terms or needs_new_format(terms)) for terms in {row[5] for row in rows}
            ):
                self._execute(self._sql.raise_version, {})
            self._with_rows(self._sql.put[replace], rows)

    def take(self, name: str, keyed: Sequence[Keyed]) -> None:
        rows = [(name, key, entry.token) for key, entry in keyed]
        if self._with_rows(self._sql.take, rows).rowcount != len(rows):
            raise Conflict

    def cancel(self, name: str, *, key: str | None = None, group: str | None = None) -> None:
        delete, any_left = self._sql.cancel_group if key is None else self._sql.cancel_key
        which = {"_name": name, "_key": key, "_group": group}
        # PostgreSQL's DELETE waits for a handler that has taken a row, and misses the one put in its place.
        while not (self._run(delete, **which).rowcount and key) and self._run(any_left, **which).scalar():
            pass

    def tally(self, through: int) -> dict[str, Tally]:
        return {name: Tally(*counts) for name, *counts in self._run(self._sql.tally, _through=through)}

    def claims(self) -> list[Claim]:
        return list(map(Claim._make, self._run(self._sql.claims).all())) if self._migrated else []

    def check_snapshot(self, named: Named) -> None:
        # An insert that meets a row outside its snapshot is a serialization failure, and it locks no claim.
        probe = [Claim(*named, 0, None, "aside", 0, 0, 0, 0)]
        if self._sql.on_postgresql and self._migrated and self._with_rows(self._sql.probe, probe).first():
            self.release([named])

    def claim(self, claims: Sequence[Claim]) -> None:
        self._with_rows(self._sql.claim, claims)

    def release(self, named: Sequence[Named]) -> None:
        self._with_rows(self._sql.release, named)

    def beat(self, worker: int) -> None:
        self._execute(self._sql.beat, {"subscriber": self._subscriber, "worker": worker, "beats": 1})

    def workers(self) -> dict[int, int]:
        return dict(sorted(map(tuple, self._run(self._sql.beats)))) if self._migrated else {}

    def end_transactions(self, worker: int) -> None:
        if self._sql.on_postgresql:
            self._execute(_END_TRANSACTIONS, {"worker": worker})

    def remove_worker(self, worker: int) -> None:
        self._run(self._sql.remove_worker, _worker=worker)

    def runs(self) -> list[RunRecord]:
        return list(map(RunRecord._make, self._run(self._sql.runs)))

    def runs_of(self, name: str, span: Span, limit: int) -> list[RunRecord]:
        rows = self._run(self._sql.runs_of, _name=name, _low=int(span[0]), _high=int(span[1]), _limit=limit)
        return list(map(RunRecord._make, rows.all()))

    def record(self, name: str, runs: Sequence[RunRecord], kept: int) -> None:
        last = self._run(self._sql.last_run, _name=name).scalar() or 0
        self._with_rows(self._sql.record, [run._replace(number=last + run.number) for run in runs])
        self._run(self._sql.forget_runs, _name=name, _through=last + runs[-1].number - kept)

    def last_runs(self, wanted: Sequence[Named]) -> dict[Named, RunRecord]:
        rows = self._with_rows(self._sql.last_runs, wanted).all() if self._migrated and wanted else []
        return _last_runs(rows)

    def last_runs_after(self, after: Named, limit: int) -> dict[Named, RunRecord]:
        values = {"_name": after[0], "_key": after[1], "_limit": limit}
        return _last_runs(self._run(self._sql.last_runs_after, **values).all() if self._migrated else [])

    def record_last(self, runs: Mapping[Named, RunRecord], forget_before: float) -> None:
        self._with_rows(self._sql.record_last, [(*named, *run[3:]) for named, run in runs.items()])
        self._run(self._sql.forget_last, _before=forget_before, _limit=len(runs) + KEYS_AT_ONCE)

    def _with_rows(self, statement: sa.Executable, rows: Sequence[Sequence[object]]) -> Any:
        return self._run(statement, _rows=json.dumps(rows, ensure_ascii=False), _count=len(rows))

    def _run(self, statement: sa.Executable, **values: object) -> Any:
        return self._execute(statement, {"_subscriber": self._subscriber, **values})


@lru_cache(maxsize=64)
def _numbered(names: tuple[str, ...]) -> str:
    return json.dumps([(name, index) for index, name in enumerate(names)], ensure_ascii=False)


def _last_runs(rows: Iterable[Sequence[Any]]) -> dict[Named, RunRecord]:
    return {(name, key): RunRecord(name, 0, key or None, *rest) for name, key, *rest in rows}


def _band(wait: Wait | None) -> int:
    return BAND * (wait or 0)


def _stretch(band: int, after: Place | None) -> dict[str, object]:
    at, key = after or (-BAND // 2, "")
    return {"_after": band + at, "_key": key, "_before": band + BAND // 2}


def _columns(failure: Failure | None) -> tuple[Any, ...]:
    if failure is None:
        return None, None, None, None
    retry_at = None if failure.wait is None else _band(failure.wait) + failure.retry_at
    return failure.instant, failure.attempts, retry_at, failure.error


def _failure(instant: int, attempts: int | None, retry_at: float | None, error: str) -> Failure | None:
    if attempts is None:
        return None
    wait = None if retry_at is None else Wait(round(retry_at / BAND))
    return Failure(instant, attempts, error, wait, (retry_at or 0) - _band(wait))


def _row(entry: Entry) -> tuple[Any, ...]:
    """What has no column is a second line of the terms, at which 0.1 stops."""
    token, started, due, terms, payload, group, failure, paused, sequel = entry
    instant, attempts, retry_at, error = _columns(failure)
    more: dict[str, object] = {"sequel": sequel} if sequel else {}
    if failure and failure.rung:
        more["ladder"] = failure.rung, failure.last_expected
    if paused is not None:
        more["paused"], retry_at = (paused, retry_at), _band(Wait.PAUSED)
    terms = f"{terms}{_MORE}{json.dumps(more)}" if more else terms
    return token, started, due, terms, payload, group, instant, attempts, retry_at, error


def _entry(row: Sequence[Any]) -> Entry:
    token, started, due, terms, payload, group, instant, attempts, retry_at, error = row
    more = {}
    if terms and _MORE in terms:
        with suppress(ValueError):  # the terms then cannot be read, and that key alone fails
            more, terms = json.loads(terms.partition(_MORE)[2]), terms.partition(_MORE)[0]
    paused, retry_at = more.get("paused", (None, retry_at))
    failure = _failure(instant, attempts, retry_at, error)
    if failure and "ladder" in more:
        failure = failure._replace(rung=more["ladder"][0], last_expected=more["ladder"][1])
    sequel = Sequel(*more["sequel"]) if "sequel" in more else None
    return Entry(token, started, due, terms, payload, group, failure, paused, sequel)
