"""Reading and pruning the history.

No index begins with `ended`. The planner would walk it in order, past the rows of all other names.
"""

from collections import Counter
from collections.abc import Sequence

from haspassed.stores.records import NEVER, SUCCESSFUL, HistoryPlace, HistoryQuery, HistoryRow
from haspassed.stores.sql.base import Sql, columns, listed, rows_as
from haspassed.stores.tables import SUCCEEDED

HISTORY = columns(HistoryRow)
_LIST = columns(name=str, succeeded=bool)  # the index has two sorted lists for each name
_IN_ITS_LIST = f"w.name = g.name AND {SUCCEEDED} = g.succeeded"
_OURS = "subscriber = :subscriber"
_IS_A_TICKS_LAST_SUCCESS = f"""key IS NULL AND id = COALESCE((
    SELECT id FROM {{history}} l WHERE l.{_OURS} AND l.name = {{history}}.name AND {SUCCEEDED} = true
    ORDER BY ended DESC, id DESC LIMIT 1
), 0)"""


class History(Sql):
    def history(self, query: HistoryQuery, limit: int, *, of_each: bool = False) -> list[HistoryRow]:
        found, values = self._found(query, limit, NEVER if of_each else limit)
        ids = self._among("id", f"SELECT id FROM ({found}) found")
        statement = f"SELECT {listed(HISTORY)}, id FROM {{history}} w WHERE {ids} ORDER BY {_order(query)}"
        return list(map(HistoryRow._make, self._select(statement, **values)))

    def count_history(self, name: str, spans: Sequence[tuple[int, int]], most: int) -> list[Counter[str]]:
        lists = [(name, each, *span, number) for number, span in enumerate(spans) for each in (True, False)]
        where = f"{_IN_ITS_LIST} AND w.ended >= g.low AND w.ended < g.high"
        given = self._given(_LIST + columns(low=int, high=int, number=int))
        counts = [Counter[str]() for _ in spans]
        for number, status, count in self._select(
            f"""SELECT g.number, w.status, count(*)
            FROM {given} g {self._each("history", where, "w.ended, w.id", read="w.status")} GROUP BY 1, 2""",
            limit=most,
            **rows_as("rows", lists),
        ):
            counts[number][status] = count
        return counts

    def history_names(self) -> list[str]:
        return self._distinct_names("history")

    def prune(self, before: int, after: HistoryPlace, limit: int) -> list[HistoryPlace]:
        found, values = self._found(HistoryQuery(after=after, before=(before, 0)), limit, limit)
        if old := [(ended, number) for ended, number in self._select(found, **values)]:
            same_key = f"l.{_OURS} AND l.key = {{history}}.key AND l.name = {{history}}.name"
            self._run(
                f"""DELETE FROM {{history}}
                WHERE {self._among("id", f"SELECT id FROM {self._given(columns(ended=int, id=int))} g")}
                AND NOT ({_IS_A_TICKS_LAST_SUCCESS})
                AND (early AND due >= (SELECT l.due FROM {{work}} l WHERE {same_key})) IS NOT TRUE AND (
                    attempt = 0 OR (SELECT true FROM {{work}} l WHERE {same_key}) IS NULL OR
                    (SELECT true FROM {{history}} l WHERE {same_key} AND attempt > 0
                        AND (l.ended, l.id) > ({{history}}.ended, {{history}}.id) LIMIT 1)
                )""",
                **rows_as("rows", old),
            )
        return old

    def cap(self, name: str, kept: int) -> None:
        runs = f"{_OURS} AND name = :name AND attempt > 0"
        self._run(
            f"""DELETE FROM {{history}} WHERE {runs} AND id + 0 <= (
                SELECT id FROM {{history}} WHERE {runs} ORDER BY id + 0 DESC LIMIT 1 OFFSET :kept
            ) AND NOT ({_IS_A_TICKS_LAST_SUCCESS})""",
            name=name,
            kept=kept,
        )

    def _found(self, query: HistoryQuery, limit: int, most: int) -> tuple[str, dict[str, object]]:
        """Return a statement that selects `ended` and `id` of the matching rows, and its values."""
        values: dict[str, object] = dict(
            zip(("low", "low_id", "high", "high_id"), (*query.after, *query.before), strict=True)
        )
        where = "(w.ended, w.id) > (:low, :low_id) AND (w.ended, w.id) < (:high, :high_id)"
        for column, value in ("key", query.key), ("group_name", query.group), ("status", query.status):
            if value is not None:
                where, values[column] = f"{where} AND w.{column} = :{column}", value
        order = _order(query)
        if query.key is None and query.group is None:
            names = self.history_names() if query.names is None else query.names
            sides = (True, False) if query.status is None else (query.status == SUCCESSFUL,)
            lists = self._each("history", f"{_IN_ITS_LIST} AND {where}", order, read="w.ended, w.id")
            source = f"{self._given(_LIST)} g {lists}"
            values |= rows_as("rows", [(name, each) for name in names for each in sides]) | {"limit": limit}
        else:
            source, most = f"{{history}} w WHERE {_OURS} AND {where}", limit
            if query.names is not None:  # `|| ''` keeps the planner off the index by name
                source += f" AND w.name || '' IN (SELECT name FROM {self._given(columns(name=str))} g)"
                values |= rows_as("rows", [[name] for name in query.names])
        return f"SELECT w.ended, w.id FROM {source} ORDER BY {order} LIMIT :most", values | {"most": most}


def _order(query: HistoryQuery) -> str:
    return "w.ended DESC, w.id DESC" if query.newest_first else "w.ended, w.id"
