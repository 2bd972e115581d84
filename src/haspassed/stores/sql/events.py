"""The outbox, and the ids of the events that have arrived."""

from collections.abc import Mapping, Sequence

from haspassed.stores.records import OutboxRow
from haspassed.stores.sql.base import Sql, columns, listed, overwriting, rows_as
from haspassed.stores.tables import HOLDS_ITS_SUBJECT, OF_A_PUBLISHER

_OUTBOX = columns(OutboxRow)
_KEPT = columns(kept_as=str, kept_since=int, attempts=int, error=str)
_RECEIVED = columns(key=str, set_aside=str, received_at=int)
_OURS = "subscriber = :subscriber"
_IN_LINE = "ORDER BY kept_as, id"
_OF_A_TYPE = f"SELECT id FROM {{outbox}} WHERE {_OURS} AND kept_as = :kept_as {_IN_LINE} LIMIT :limit"


class Events(Sql):
    def post(self, row: OutboxRow) -> None:
        self._run(self._inserting("outbox", _OUTBOX), **rows_as("rows", [row]))

    def outbox(self, limit: int) -> list[OutboxRow]:
        def first(column: str, where: str, limit: str = "1") -> str:
            return f"SELECT {column} FROM {{outbox}} WHERE {_OURS} AND {where} {_IN_LINE} LIMIT {limit}"

        ids = f"""SELECT ({first("id", "kept_as = found")}) AS id FROM types WHERE found <> ''
            UNION ALL SELECT id FROM ({first("id", "kept_as = ''", ":limit")}) unsent"""
        rows = self._select(
            f"""WITH RECURSIVE types (found) AS (
                SELECT ({first("kept_as", "true")}) UNION ALL
                SELECT ({first("kept_as", "kept_as > found")}) FROM types WHERE found IS NOT NULL
            ) SELECT {listed(_OUTBOX)}, id FROM {{outbox}} WHERE {self._among("id", ids)} ORDER BY id""",
            limit=limit,
        )
        return list(map(OutboxRow._make, rows))

    def settle(self, sent: Sequence[int], kept: Sequence[OutboxRow]) -> None:
        ids = self._among("id", f"SELECT id FROM {self._given(columns(id=int))} g")
        if sent:
            self._run(f"DELETE FROM {{outbox}} WHERE {ids}", **rows_as("rows", [[each] for each in sent]))
        if kept:
            changes = ", ".join(f"{name} = g.{name}" for name, _ in _KEPT)
            rows = [(*(getattr(row, name) for name, _ in _KEPT), row.id) for row in kept]
            given = self._given(_KEPT + columns(id=int))
            self._run(
                f"""UPDATE {{outbox}} AS o SET {changes} FROM {given} g
                WHERE o.id = g.id AND {self._among("o.id", f"SELECT id FROM {given} i")}""",
                **rows_as("rows", rows),
            )

    def send_again(self, kept_as: str, limit: int) -> None:
        statement = f"UPDATE {{outbox}} SET kept_as = '' WHERE {self._among('id', _OF_A_TYPE)}"
        self._run(statement, kept_as=kept_as, limit=limit)

    def drop_kept(self, kept_as: str, before: int, limit: int) -> int:
        statement = f"DELETE FROM {{outbox}} WHERE {self._among('id', _OF_A_TYPE)} AND kept_since < :before"
        return self._run(statement, kept_as=kept_as, before=before, limit=limit).changed

    def count_outbox(self, kept_as: str, most: int) -> int:
        query = f"SELECT count(*) FROM ({_OF_A_TYPE}) some_rows"
        return int(self._select(query, kept_as=kept_as, limit=most)[0][0])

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

    def latest_from(self, wanted: Sequence[tuple[str, str]]) -> list[tuple[int | None, int | None]]:
        def latest(place: str, where: str) -> str:
            rows = f"{{work}} w WHERE w.{_OURS} AND w.publisher = g.publisher AND {where}"
            return f"(SELECT {place} FROM {rows} ORDER BY {place} DESC LIMIT 1)"

        rows = self._select(
            f"""SELECT publisher, subject, {latest("w.at", OF_A_PUBLISHER)},
                {latest("COALESCE(w.held_at, w.at)", f"w.subject = g.subject AND {HOLDS_ITS_SUBJECT}")}
            FROM {self._given(columns(publisher=str, subject=str))} g""",
            **rows_as("rows", wanted),
        )
        found = {(publisher, subject): (last, of_subject) for publisher, subject, last, of_subject in rows}
        return [found[pair] for pair in wanted]

    def count_set_aside(self, most: int) -> int:
        rows = f"SELECT 1 FROM {{received}} WHERE {_OURS} AND set_aside IS NOT NULL ORDER BY key LIMIT :most"
        return int(self._select(f"SELECT count(*) FROM ({rows}) some_rows", most=most)[0][0])
