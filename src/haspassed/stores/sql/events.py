"""The outbox, and the ids of the events that have arrived."""

from collections.abc import Mapping, Sequence

from haspassed.stores.records import OutboxRow
from haspassed.stores.sql.base import Sql, columns, listed, overwriting, rows_as
from haspassed.stores.tables import HOLDS_ITS_SUBJECT, IN_ORDER

_OUTBOX = columns(OutboxRow)
_RECEIVED = columns(key=str, set_aside=str, received_at=int)
_OURS = "subscriber = :subscriber"


class Events(Sql):
    def post(self, row: OutboxRow) -> None:
        self._run(self._inserting("outbox", _OUTBOX), **rows_as("rows", [row]))

    def outbox(self, due_by: int, limit: int) -> list[OutboxRow]:
        query = f"SELECT {listed(_OUTBOX)}, id FROM {{outbox}} WHERE {_OURS} AND retry_at_ms + 0 <= :due_by"
        return list(
            map(
                OutboxRow._make, self._select(f"{query} ORDER BY id LIMIT :limit", due_by=due_by, limit=limit)
            )
        )

    def settle(self, sent: Sequence[int], refused: Sequence[OutboxRow]) -> None:
        ids = self._among("id", f"SELECT id FROM {self._given(columns(id=int))} g")
        self._run(f"DELETE FROM {{outbox}} WHERE {ids}", **rows_as("rows", [[each] for each in sent]))
        for row in refused:
            self._run(
                """UPDATE {outbox} SET attempts = :attempts, retry_at_ms = :retry_at_ms, error = :error
                WHERE id = :id""",
                attempts=row.attempts,
                retry_at_ms=row.retry_at_ms,
                error=row.error,
                id=row.id,
            )

    def hurry_outbox(self, after: int) -> None:
        self._run(
            f"UPDATE {{outbox}} SET retry_at_ms = 1 WHERE {_OURS} AND retry_at_ms > :after", after=after
        )

    def received(self, keys: Sequence[str]) -> set[str]:
        found = self._each("received", "w.key = g.key", read="w.key")
        query = f"SELECT w.key FROM {self._given(columns(key=str))} g {found}"
        return {key for (key,) in self._select(query, **rows_as("rows", [[key] for key in keys]))}

    def remember(self, received: Mapping[str, str | None], now: int) -> None:
        rows = rows_as("rows", [(key, text, now) for key, text in received.items()])
        self._run(f"{self._inserting('received', _RECEIVED)} {overwriting('key', _RECEIVED)}", **rows)

    def forget(self, before: int, limit: int) -> int:
        oldest = f"""SELECT {self._row} FROM {{received}} WHERE {_OURS} AND received_at < :before
            ORDER BY received_at LIMIT :limit {self._unless_locked}"""
        statement = f"DELETE FROM {{received}} WHERE {self._among(self._row, oldest)}"
        return self._run(statement, before=before, limit=limit).changed

    def latest_from(self, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], int]:
        def latest(where: str) -> str:
            rows = f"{{work}} w WHERE w.{_OURS} AND w.publisher = g.publisher AND {where}"
            return f"(SELECT w.at FROM {rows} ORDER BY w.at DESC LIMIT 1)"

        rows = self._select(
            f"""SELECT publisher, subject, {latest(IN_ORDER)},
                {latest(f"w.subject = g.subject AND {HOLDS_ITS_SUBJECT}")}
            FROM {self._given(columns(publisher=str, subject=str))} g""",
            **rows_as("rows", wanted),
        )
        found = (((publisher, subject), {*instants} - {None}) for publisher, subject, *instants in rows)
        return {pair: max(instants) for pair, instants in found if instants}

    def count_events(self, most: int) -> tuple[int, int, int]:
        def count(table: str, where: str, order: str) -> str:
            rows = f"SELECT 1 FROM {{{table}}} WHERE {_OURS} AND {where} ORDER BY {order} LIMIT :most"
            return f"(SELECT count(*) FROM ({rows}) some_rows)"

        [(unsent, failing, set_aside)] = self._select(
            f"""SELECT {count("outbox", "true", "retry_at_ms")},
                {count("outbox", "retry_at_ms > 0", "retry_at_ms")},
            {count("received", "set_aside IS NOT NULL", "key")}""",
            most=most,
        )
        return unsent, failing, set_aside
