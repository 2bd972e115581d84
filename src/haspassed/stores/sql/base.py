"""Running a statement, and the few phrases in which PostgreSQL and SQLite differ.

In a statement `{work}` stands for that table, and `:subscriber` is always bound.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from haspassed.stores.tables import Tables, fields_of, type_of

PARAMETER = re.compile(r"(?<![:\w]):(\w+)")
Columns = tuple[tuple[str, str], ...]  # each name with its SQL type


class Answer(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int


Execute = Callable[[str, Mapping[str, object]], Answer]


def columns(record: type | None = None, /, **more: object) -> Columns:
    names = {sa.BigInteger: "bigint", sa.Boolean: "boolean"}
    fields = (fields_of(record) if record else {}) | more
    return tuple((name, names.get(type_of(hint), "text")) for name, hint in fields.items())


@cache
def listed(these: Columns, table: str = "") -> str:
    return ", ".join(f"{table}.{name}" if table else name for name, _ in these)


@cache
def overwriting(key: str, these: Columns) -> str:
    updates = ", ".join(f"{name} = excluded.{name}" for name, _ in these if name not in key.split(", "))
    return f"ON CONFLICT (subscriber, {key}) DO UPDATE SET {updates}"


def rows_as(parameter: str, rows: Sequence[Sequence[object]]) -> dict[str, Any]:
    """Return the parameter values for the table that `Sql._given` makes."""
    return {parameter: json.dumps(rows, ensure_ascii=False), f"{parameter}_count": len(rows)}


class Sql:
    def __init__(self, execute: Execute, tables: Tables, dialect: str, subscriber: str) -> None:
        self._execute = execute
        self._tables = tables
        self._dialect = dialect
        self._subscriber = subscriber
        self._on_postgresql = dialect == "postgresql"
        self._row = "ctid" if self._on_postgresql else "rowid"  # a row's address
        self._for_update = "FOR UPDATE" if self._on_postgresql else ""
        self._unless_locked = "FOR UPDATE SKIP LOCKED" if self._on_postgresql else ""
        now = "extract(epoch FROM clock_timestamp())" if self._on_postgresql else "strftime('%s', 'now')"
        self._now = f"CAST({now} AS bigint)"  # by the database's clock

    def of(self, subscriber: str) -> Self:
        return type(self)(self._execute, self._tables, self._dialect, subscriber)

    def _run(self, statement: str, **values: object) -> Answer:
        values["subscriber"] = self._subscriber
        texts = tuple(name for name, value in values.items() if isinstance(value, str))
        return self._execute(_completed(statement, self._tables, self._on_postgresql, texts), values)

    def _select(self, statement: str, **values: object) -> Sequence[Sequence[Any]]:
        return self._run(statement, **values).rows

    def _given(self, these: Columns, parameter: str = "rows") -> str:
        """Return SQL for a table whose rows are passed in one parameter, as a JSON array of arrays."""
        return _given(these, parameter, self._on_postgresql)

    def _each(self, table: str, where: str, order: str = "", lock: str = "", *, read: str = "w.ctid") -> str:
        """Join each row `g` to the first `:limit` rows `w` of a table that meet a condition.

        On PostgreSQL the plan is always a loop over `g`. Planning takes longer for each column in `read`.
        """
        rows = f"FROM {{{table}}} w WHERE w.subscriber = :subscriber AND {where}"
        rows += f" ORDER BY {order} LIMIT :limit" if order else " LIMIT 1"
        if not self._on_postgresql:
            return f"CROSS JOIN {{{table}}} w ON w.rowid IN (SELECT w.rowid {rows})"
        return f"CROSS JOIN LATERAL (SELECT {read} {rows} {lock}) w"

    def _among(self, column: str, query: str) -> str:
        """Return SQL for `column IN (query)`, in a form for which PostgreSQL uses an index."""
        return f"{column} = ANY(ARRAY({query}))" if self._on_postgresql else f"{column} IN ({query})"

    def _inserting(self, table: str, these: Columns, source: str = "", where: str = "true") -> str:
        # SQLite needs a WHERE to tell the ON of an upsert from that of a join.
        return (
            f"INSERT INTO {{{table}}} (subscriber, {listed(these)}) "
            f"SELECT :subscriber, {listed(these, 'g')} "
            f"FROM {source or self._given(these) + ' g'} WHERE {where}"
        )

    def _distinct_names(self, table: str, where: str = "true") -> list[str]:
        """Return a table's distinct names.

        The query jumps through an index, and reads one row of each name.
        """
        first = f"SELECT name FROM {{{table}}} WHERE subscriber = :subscriber AND {where}"
        rows = self._select(
            f"""WITH RECURSIVE names (found) AS (
                SELECT ({first} ORDER BY name LIMIT 1) UNION ALL
                SELECT ({first} AND name > found ORDER BY name LIMIT 1) FROM names WHERE found IS NOT NULL
            ) SELECT found FROM names WHERE found IS NOT NULL"""
        )
        return [name for (name,) in rows]


@cache
def _given(these: Columns, parameter: str, on_postgresql: bool) -> str:
    field = "value ->> {}" if on_postgresql else "json_extract(value, '$[{}]')"
    array = "jsonb_array_elements(CAST(:{} AS jsonb))" if on_postgresql else "json_each(:{})"
    fields = (f"CAST({field.format(n)} AS {type_}) AS {name}" for n, (name, type_) in enumerate(these))
    # The limit tells the planner how many rows there are.
    return f"(SELECT {', '.join(fields)} FROM {array.format(parameter)} LIMIT :{parameter}_count)"


@lru_cache(maxsize=1000)
def _completed(statement: str, tables: Tables, on_postgresql: bool, texts: tuple[str, ...]) -> str:
    if on_postgresql:  # some drivers send no types
        statement = PARAMETER.sub(
            lambda found: f"CAST({found[0]} AS {'text' if found[1] in texts else 'bigint'})", statement
        )
    return re.sub(r"\{(\w+)\}", lambda found: tables.name(found[1]), " ".join(statement.split()))
