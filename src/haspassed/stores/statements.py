"""The SQL statements, built once for a set of tables and a dialect."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from haspassed.stores.schema import Tables

FAILURE_COLUMNS = ("failed_instant", "attempts", "retry_at", "error")
ENTRY_COLUMNS = ("token", "started", "due", "terms", "payload", "group_name", *FAILURE_COLUMNS)
POSITION_COLUMNS = ("through", "utc_offset", *FAILURE_COLUMNS)


def _given(name: str) -> sa.BindParameter[Any]:
    """A parameter. The underscore keeps it apart from the column of the same name."""
    return sa.bindparam(f"_{name}")


class Statements:
    def __init__(self, tables: Tables, dialect: str) -> None:
        self.tables = tables
        self.on_postgresql = dialect == "postgresql"
        self._insert: Any = postgresql.insert if self.on_postgresql else sqlite.insert
        self._for_subscribers(tables.subscribers)
        self._for_positions(tables.positions)
        self._for_keys(tables.keys)
        self._for_runs(tables.runs)

    def _for_subscribers(self, table: sa.Table) -> None:
        c, ours = table.c, table.c.subscriber == _given("subscriber")
        self.progress = sa.select(c.simulated, c.reached).where(ours)
        self.follow = self._insert(table).on_conflict_do_nothing()
        rises = sa.or_(c.reached.is_(None), c.reached < _given("instant"))
        self.reach = table.update().where(ours, rises).values(reached=_given("instant"))

    def _for_positions(self, table: sa.Table) -> None:
        c, ours = table.c, table.c.subscriber == _given("subscriber")
        named = ours & (c.name == _given("name"))
        self.positions = sa.select(c.name, *c[POSITION_COLUMNS]).where(ours)
        self.add_position = self._insert(table).on_conflict_do_nothing()
        self.move = table.update().where(
            named, c.through == _given("through"), c.utc_offset == _given("offset")
        )
        self.retry_position = table.update().where(named, c.retry_at.is_not(None)).values(retry_at=0)

    def _for_keys(self, table: sa.Table) -> None:
        c, ours = table.c, table.c.subscriber == _given("subscriber")
        named = ours & (c.name == _given("name"))
        keyed = named & (c.key == _given("key"))
        entries = sa.select(c.key, *c[ENTRY_COLUMNS])
        self.entry = entries.where(keyed)
        limited = entries.where(named).limit(sa.bindparam("_limit", type_=sa.Integer))
        self.earliest = limited.where(self.tables.is_waiting).order_by(c.due, c.key)
        self.failing = limited.where(self.tables.is_failing).order_by(c.retry_at, c.key)
        overdue = sa.func.count().filter(c.due <= _given("through"))
        tally = sa.select(c.name, sa.func.count(), overdue, sa.func.count(c.retry_at))
        self.tally = tally.where(ours).group_by(c.name)

        self.take_one = table.delete().where(keyed, c.token == _given("token"))
        self.take_many = table.delete().where(
            named,
            self.tables.is_waiting,
            c.due == _given("due"),
            c.key >= _given("first"),
            c.key <= _given("last"),
            c.token.in_(sa.select(sa.cast(self._listed("tokens"), sa.BigInteger))),
        )
        grouped = named & (c.group_name == _given("group"))
        self.cancel_key, self.cancel_group = (
            (table.delete().where(chosen), sa.select(sa.exists().where(chosen)))
            for chosen in (keyed, grouped)
        )
        self.retry_keys = table.update().where(named, self.tables.is_failing).values(retry_at=0)
        self.retry_key = self.retry_keys.where(c.key == _given("key"))

        shared = ("subscriber", "name", *ENTRY_COLUMNS)
        values = (sa.cast(sa.bindparam(f"_{name}", type_=c[name].type), c[name].type) for name in shared)
        # SQLite needs a WHERE to tell the ON of an upsert from that of a join.
        rows = sa.select(self._listed("keys"), *values).where(sa.true())
        start = self._insert(table).from_select(["key", *shared], rows)
        self.start_keeping = start.on_conflict_do_nothing()
        self.start_replacing = _overwriting(start, table)

    def _for_runs(self, table: sa.Table) -> None:
        c, ours = table.c, table.c.subscriber == _given("subscriber")
        self.runs = sa.select(*list(c)[1:]).where(ours).order_by(c.name, c.number)
        self.record = _overwriting(self._insert(table), table)
        self.forget_runs = table.delete().where(ours, c.name == _given("name"), c.number <= _given("number"))

    def _listed(self, name: str) -> sa.ColumnElement[Any]:
        """The items of a JSON array, as a column: any number of values in one parameter."""
        array = sa.bindparam(f"_{name}", type_=sa.Text)
        if self.on_postgresql:
            return sa.func.json_array_elements_text(sa.cast(array, sa.JSON)).table_valued("value").c.value
        return sa.func.json_each(array).table_valued("value").c.value


def _overwriting(insert: Any, table: sa.Table) -> Any:
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)
