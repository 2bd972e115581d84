"""A subscriber's progress, its handlers and its workers, and all of its rows at once."""

from collections.abc import Iterator, Sequence
from typing import Any

from haspassed.stores.records import HandlerRow, Progress
from haspassed.stores.sql.base import Columns, Sql, columns, listed, overwriting, rows_as

_PROGRESS = columns(Progress)
_HANDLER = columns(HandlerRow, name=str)
_COPIED_AT_ONCE = 2000


class Subscribers(Sql):
    def progress(self, *, lock: bool = False) -> Progress | None:
        query = f"SELECT {listed(_PROGRESS)} FROM {{progress}} WHERE subscriber = :subscriber"
        rows = self._select(f"{query} {self._for_update if lock else ''}")
        return Progress(bool(rows[0][0]), *rows[0][1:]) if rows else None

    def follow(self, simulated: bool) -> None:
        insert = self._inserting("progress", _PROGRESS)
        self._run(f"{insert} ON CONFLICT DO NOTHING", **rows_as("rows", [Progress(simulated)]))

    def reach(self, instant: int) -> None:
        self._run(
            """UPDATE {progress} SET reached = :instant
            WHERE subscriber = :subscriber AND (reached IS NULL OR reached < :instant)""",
            instant=instant,
        )

    def set_progress(self, field: str, value: int | str, *, add: bool = False) -> None:
        new = f"{field} + :value" if add else ":value"
        self._run(f"UPDATE {{progress}} SET {field} = {new} WHERE subscriber = :subscriber", value=value)

    def server_time(self) -> int | None:
        return int(self._select(f"SELECT {self._now}")[0][0]) if self._on_postgresql else None

    def handlers(self) -> dict[str, HandlerRow]:
        rows = self._select(f"SELECT {listed(_HANDLER)} FROM {{handlers}} WHERE subscriber = :subscriber")
        return {name: HandlerRow(*rest) for *rest, name in rows}

    def put_handler(self, name: str, row: HandlerRow) -> None:
        insert = self._inserting("handlers", _HANDLER)
        self._run(f"{insert} {overwriting('name', _HANDLER)}", **rows_as("rows", [(*row, name)]))

    def beat(self, worker: int, *, timed: bool = True) -> None:
        self._run(
            f"""INSERT INTO {{heartbeats}} AS h (subscriber, worker, beats, seen_at)
            VALUES (:subscriber, :worker, 1, {self._now if timed else "NULL"})
                ON CONFLICT (subscriber, worker)
            DO UPDATE SET beats = h.beats + 1, seen_at = COALESCE(excluded.seen_at, h.seen_at)""",
            worker=worker,
        )

    def workers(self) -> dict[int, int]:
        rows = self._select(
            """SELECT worker, 0 FROM {claims} WHERE subscriber = :subscriber
            UNION SELECT worker, beats FROM {heartbeats} WHERE subscriber = :subscriber ORDER BY 2"""
        )
        return {row[0]: row[1] for row in rows}

    def live_workers(self, silence: int) -> int:
        query = f"""SELECT count(*) FROM {{heartbeats}} WHERE subscriber = :subscriber
            AND seen_at >= {self._now} - :silence"""
        return int(self._select(query, silence=silence)[0][0])

    def end_transactions(self, worker: int) -> None:
        """End a worker's transactions, found by the advisory lock that each holds on the worker's number.

        Only the login role may end its own sessions, so any SET ROLE is undone for the duration.
        """
        if self._on_postgresql:
            self._run(
                f"""DO $$ DECLARE taken_on text := current_setting('role'); BEGIN
                PERFORM set_config('role', 'none', true);
                PERFORM pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE locktype = 'advisory' AND objsubid = 1
                    AND (classid::bigint << 32 | objid::bigint) = {worker:d}
                    AND usename = session_user AND pid <> pg_backend_pid();
                PERFORM set_config('role', taken_on, true);
                END $$"""
            )

    def remove_worker(self, worker: int) -> None:
        self._run(
            "DELETE FROM {heartbeats} WHERE subscriber = :subscriber AND worker = :worker", worker=worker
        )

    def erase(self) -> None:
        for table in self._tables.of_subscribers:
            self._run(f"DELETE FROM {{{table}}} WHERE subscriber = :subscriber")

    def size(self, table: str) -> int:
        return int(self._select(f"SELECT count(*) FROM {{{table}}} WHERE subscriber = :subscriber")[0][0])

    def dump(self, table: str) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield all of the subscriber's rows in one table, in pages for `load`."""
        key = [each for each in self._tables.of_subscribers[table].primary_key if each.name != "subscriber"]
        order, after = ", ".join(each.name for each in key), dict[str, Any]()
        select = (
            f"SELECT {order}, {listed(self._copied(table))} FROM {{{table}}} WHERE subscriber = :subscriber"
        )
        while True:
            later = f"AND ({order}) > ({', '.join(f':{name}' for name in after)})" if after else ""
            if not (
                rows := self._select(f"{select} {later} ORDER BY {order} LIMIT {_COPIED_AT_ONCE}", **after)
            ):
                return
            yield [tuple(row[len(key) :]) for row in rows]
            after = {each.name: value for each, value in zip(key, rows[-1], strict=False)}

    def load(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        self._run(self._inserting(table, self._copied(table)), **rows_as("rows", rows))

    def _copied(self, table: str) -> Columns:
        own = (each for each in self._tables.of_subscribers[table].c if each.name not in ("subscriber", "id"))
        return columns(**{each.name: each.type.python_type for each in own})
