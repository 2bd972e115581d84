"""Reading and writing the rows of work."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from haspassed.names import LONGEST_TEXT
from haspassed.stores.records import Change, Named, Range, State, WorkRow
from haspassed.stores.sql.base import Sql, columns, listed, overwriting, rows_as
from haspassed.stores.store import WOKEN_AT_ONCE, Lock, SortedBy
from haspassed.stores.tables import NOT_OF_TICKS, OF_TICKS, RETRIED

WORK = columns(WorkRow)
NAMED = columns(name=str, key=str)
SUBJECT = columns(subject=str)
THIS_ROW = "w.name = g.name AND w.key = g.key"
_WRITTEN = columns(WorkRow, blocked=bool)  # writing a row unblocks it, so that it is checked again
_REMOVED = columns(name=str, key=str, old_token=int)
_CHANGED = columns(WorkRow, blocked=bool, old_token=int)
_RANGE = columns(Range, number=int)
_PUT_AT_ONCE = 1000
_LAST_TEXT = "\U0010ffff" * LONGEST_TEXT


class Work(Sql):
    def find(self, wanted: Sequence[Named], lock: Lock = None) -> dict[Named, WorkRow]:
        locking = {None: "", "wait": self._for_update, "skip": self._unless_locked}[lock]
        source = f"{self._given(NAMED)} g {self._each('work', THIS_ROW, lock=locking, read='w.*')}"
        # Rows are locked in one order, so that two transactions cannot deadlock.
        rows = self._work(source, **rows_as("rows", sorted(wanted))) if wanted else []
        found = {row.named: row for row in rows}
        # A statement that waits for a row's deletion misses the row that was put in its place.
        missing = [named for named in wanted if named not in found] if locking == "FOR UPDATE" else []
        if missing and (replaced := self.find(missing)):
            found |= self.find(list(replaced), lock)
        return found

    def put(self, rows: Iterable[WorkRow], *, replace: bool = True) -> int:
        conflict = overwriting("name, key", _WRITTEN) if replace else "ON CONFLICT DO NOTHING"
        statement, rest, written = f"{self._inserting('work', _WRITTEN)} {conflict}", iter(rows), 0
        while some := [(*row, False) for row in islice(rest, _PUT_AT_ONCE)]:
            written += self._run(statement, **rows_as("rows", some)).changed
        return written

    def replace(self, changes: Sequence[Change], *, worker: int = 0) -> set[Named]:
        if self._on_postgresql and changes:
            steps, values = self._replacing(changes)
            mark = ", pg_advisory_xact_lock_shared(:worker)" if worker else ""
            rows = self._select(f"WITH {steps} SELECT name, key FROM done{mark}", worker=worker, **values)
            return {(name, key) for name, key in rows}
        found = self.find([old.named for old, _ in changes])
        made = {
            old.named: new
            for old, new in changes
            if old.named in found and found[old.named].token == old.token
        }
        if removed := [named for named, new in made.items() if new is None]:
            source = f"{self._given(NAMED)} g {self._each('work', THIS_ROW)}"
            self._run(f"DELETE FROM {{work}} {self._at('USING', source)}", **rows_as("rows", removed))
        self.put(filter(None, made.values()))
        return set(made)

    def cancel(self, name: str | None, *, key: str | None = None, group: str | None = None) -> int:
        values = {"name": name, "key": key, "group_name": group}
        values = {column: value for column, value in values.items() if value is not None}
        which = " AND ".join(f"{column} = :{column}" for column in values)
        rows = f"FROM {{work}} WHERE subscriber = :subscriber AND {which}"
        blocked = self._each("work", "w.subject = g.subject AND blocked")
        waiting = f"SELECT g.subject FROM (SELECT subject {rows}) g {blocked}"
        subjects = [] if key else [subject for (subject,) in self._select(waiting, **values)]
        removed = 0 if self._on_postgresql else self._run(f"DELETE {rows}", **values).changed
        # A DELETE waits for a running handler, and then misses the rows that the handler has written.
        while self._on_postgresql and not (key and removed):
            [(deleted, seen)] = self._select(
                f"""WITH gone AS (DELETE {rows} RETURNING 1)
                SELECT (SELECT count(*) FROM gone), (SELECT count(*) {rows})""",
                **values,
            )
            removed += deleted
            if not seen:
                break
        self.wake(subjects)
        return removed

    def wake(self, subjects: Sequence[str]) -> None:
        for start in range(0, len(subjects), _PUT_AT_ONCE):
            some = rows_as("rows", [[each] for each in subjects[start : start + _PUT_AT_ONCE]])
            self._run(self._waking(self._given(SUBJECT)), limit=WOKEN_AT_ONCE, **some)

    def scan(self, ranges: Sequence[Range], by: SortedBy, limit: int) -> list[list[WorkRow]]:
        found: list[list[WorkRow]] = [[] for _ in ranges]
        query = f"SELECT g.number, {listed(WORK, 'w')} FROM {self._in_ranges(by)} ORDER BY w.{by}, w.key"
        for number, *row in self._select(query, limit=limit, **_numbered(ranges)) if ranges else ():
            found[number].append(WorkRow(*row))
        return found

    def count(self, ranges: Sequence[Range], by: SortedBy, most: int) -> list[int]:
        query = f"SELECT g.number, count(*) FROM {self._in_ranges(by)} GROUP BY g.number"
        counts = {
            row[0]: row[1] for row in (self._select(query, limit=most, **_numbered(ranges)) if ranges else ())
        }
        return [counts.get(number, 0) for number in range(len(ranges))]

    def by_key(
        self, name: str, after: str, limit: int, prefix: str = "", states: Sequence[State] = ()
    ) -> list[WorkRow]:
        in_a_state = f"AND state IN ({', '.join(map(repr, states))})" if states else ""
        return self._work(
            f"""{{work}} w WHERE subscriber = :subscriber AND name = :name AND kind <> 'extra' {in_a_state}
            AND key {">" if after >= prefix else ">="} :low AND key <= :high ORDER BY key LIMIT :limit""",
            name=name,
            low=max(after, prefix),
            high=prefix + _LAST_TEXT,
            limit=limit,
        )

    def in_group(self, group: str, after: tuple[int, str, str], limit: int) -> list[WorkRow]:
        return self._work(
            """{work} w WHERE subscriber = :subscriber AND group_name = :group_name
            AND (due, name, key) > (:due, :name, :key) ORDER BY due, name, key LIMIT :limit""",
            group_name=group,
            limit=limit,
            **dict(zip(("due", "name", "key"), after, strict=True)),
        )

    def ticks(self) -> list[WorkRow]:
        rows = self._work(f"{{work}} w WHERE subscriber = :subscriber AND {OF_TICKS} ORDER BY kind")
        return sorted(rows, key=lambda row: (row.name, row.kind == "extra", row.at, row.key))

    def names(self) -> list[str]:
        return self._distinct_names("work", NOT_OF_TICKS)

    def _work(self, source: str, **values: object) -> list[WorkRow]:
        return list(map(WorkRow._make, self._select(f"SELECT {listed(WORK, 'w')} FROM {source}", **values)))

    def _in_ranges(self, by: SortedBy) -> str:
        where = f"""w.name = g.name AND w.state = g.state AND {NOT_OF_TICKS if by == "due" else RETRIED}
            AND (w.{by}, w.key) > (g.after, g.after_key) AND w.{by} < g.before"""
        return f"{self._given(_RANGE)} g {self._each('work', where, f'w.{by}, w.key', read='w.*')}"

    def _waking(self, subjects: str) -> str:
        first = self._each(
            "work", "w.subject = g.subject AND blocked", "w.at, w.arrival", self._unless_locked
        )
        return f"UPDATE {{work}} SET blocked = false {self._at('FROM', f'{subjects} g {first}')}"

    def _at(self, keyword: str, source: str) -> str:
        """Return the end of an UPDATE or a DELETE that applies to the rows `w` of `source`.

        On PostgreSQL this is a join. With a list of addresses it would scan a small table, which makes
        serializable transactions fail.
        """
        if self._on_postgresql:
            return f"{keyword} (SELECT w.ctid AS address FROM {source}) found WHERE ctid = address"
        return f"WHERE rowid IN (SELECT w.rowid FROM {source})"

    def _replacing(self, changes: Sequence[Change]) -> tuple[str, dict[str, Any]]:
        """Return PostgreSQL WITH clauses that make the changes, and their values.

        `done` has the changed rows.
        """
        unchanged = self._each("work", f"{THIS_ROW} AND w.token = g.old_token", lock=self._unless_locked)
        steps, values = {}, dict[str, Any]()
        if removed := [(old.name, old.key, old.token) for old, new in changes if new is None]:
            source = f"{self._given(_REMOVED, 'removed')} g {unchanged}"
            steps["removed"] = f"DELETE FROM {{work}} {self._at('USING', source)}"
            values |= rows_as("removed", removed)
        if changed := [(*new, False, old.token) for old, new in changes if new]:
            insert = self._inserting("work", _WRITTEN, f"{self._given(_CHANGED, 'changed')} g {unchanged}")
            steps["changed"] = f"{insert} {overwriting('name, key', _WRITTEN)}"
            values |= rows_as("changed", changed)
        named = [f"{name} AS ({step} RETURNING name, key, subject)" for name, step in steps.items()]
        done = " UNION ALL ".join(f"SELECT * FROM {name}" for name in steps)
        return f"{', '.join(named)}, done AS ({done})", values


def _numbered(ranges: Sequence[Range]) -> dict[str, Any]:
    return rows_as("rows", [(*each, number) for number, each in enumerate(ranges)])
