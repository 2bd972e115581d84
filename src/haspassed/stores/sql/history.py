"""Reading and pruning the history.

No query sorts by `id` alone: the planner might walk the primary key, past the rows of all other names.
"""

from collections.abc import Sequence

from haspassed.stores.records import HistoryRow
from haspassed.stores.sql.base import Sql, columns, listed, rows_as
from haspassed.stores.tables import SUCCEEDED

HISTORY = columns(HistoryRow)
_OURS = "subscriber = :subscriber"
_LAST_SUCCESS = f"""COALESCE((
    SELECT id FROM {{history}} l WHERE l.{_OURS} AND l.name = {{history}}.name AND {SUCCEEDED} >= true
    ORDER BY {SUCCEEDED} DESC, id DESC LIMIT 1
), 0)"""


class History(Sql):
    def latest_runs(self, names: Sequence[str], limit: int, *, failures: bool = True) -> list[HistoryRow]:
        wanted = [(name, each) for name in names for each in ((True, False) if failures else (True,))]
        where = f"w.name = g.name AND {SUCCEEDED} BETWEEN g.succeeded AND g.succeeded"
        latest = self._each("history", where, f"{SUCCEEDED} DESC, w.id DESC", read="w.*")
        source = f"{self._given(columns(name=str, succeeded=bool))} g {latest} ORDER BY w.id DESC"
        return self._history(source, limit=limit, **rows_as("rows", wanted))

    def runs_of_key(self, key: str, limit: int) -> list[HistoryRow]:
        source = f"{{history}} w WHERE {_OURS} AND key = :key ORDER BY id + 0 DESC LIMIT :limit"
        return self._history(source, key=key, limit=limit)

    def runs_due(self, name: str, start: int, end: int, limit: int) -> list[HistoryRow]:
        source = f"{{history}} w WHERE {_OURS} AND name = :name AND due >= :low AND due < :high"
        rows = self._history(
            f"{source} ORDER BY due DESC LIMIT :limit", name=name, low=start, high=end, limit=limit
        )
        return sorted(rows, key=lambda row: (row.due, row.id), reverse=True)

    def history_names(self) -> list[str]:
        return self._distinct_names("history")

    def prune(self, before: int, after: tuple[int, int], limit: int) -> list[tuple[int, int]]:
        rows = self._select(
            f"""SELECT ended, id FROM {{history}} WHERE {_OURS} AND (ended, id) > (:ended, :id)
                AND ended < :before
            ORDER BY ended, id LIMIT :limit""",
            ended=after[0],
            id=after[1],
            before=before,
            limit=limit,
        )
        if old := [(ended, number) for ended, number in rows]:
            same_key = f"l.{_OURS} AND l.key = {{history}}.key AND l.name = {{history}}.name"
            self._run(
                f"""DELETE FROM {{history}}
                WHERE {self._among("id", f"SELECT id FROM {self._given(columns(ended=int, id=int))} g")}
                AND id <> {_LAST_SUCCESS}
                AND (early AND due >= (SELECT l.due FROM {{work}} l WHERE {same_key})) IS NOT TRUE AND (
                    attempt = 0 OR (SELECT true FROM {{work}} l WHERE {same_key}) IS NULL OR
                    (SELECT true FROM {{history}} l WHERE {same_key} AND l.id > {{history}}.id
                        AND attempt > 0 LIMIT 1)
                )""",
                **rows_as("rows", old),
            )
        return old

    def cap(self, name: str, kept: int) -> None:
        self._run(
            f"""DELETE FROM {{history}} WHERE {_OURS} AND name = :name AND id + 0 <= (
                SELECT id FROM {{history}} WHERE {_OURS} AND name = :name
                    ORDER BY id + 0 DESC LIMIT 1 OFFSET :kept
            ) AND id <> {_LAST_SUCCESS}""",
            name=name,
            kept=kept,
        )

    def _history(self, source: str, **values: object) -> list[HistoryRow]:
        rows = self._select(f"SELECT {listed(HISTORY, 'w')}, w.id FROM {source}", **values)
        return list(map(HistoryRow._make, rows))
