"""The SQL statements, built once for a set of tables and a dialect."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from haspassed.stores.migrations import VERSION
from haspassed.stores.records import TICK, Claim, RunRecord, Wait
from haspassed.stores.tables import BAND, Tables

FAILURE_COLUMNS = ("failed_instant", "attempts", "retry_at", "error")
ENTRY_COLUMNS = ("token", "started", "due", "terms", "payload", "group_name", *FAILURE_COLUMNS)
POSITION_COLUMNS = ("through", "utc_offset", *FAILURE_COLUMNS)
OUTCOME_COLUMNS = RunRecord._fields[3:]
NO_HEAD = 10**18


def _given(name: str, type_: Any = None) -> sa.BindParameter[Any]:
    """A parameter. The underscore keeps it apart from the column of the same name."""
    return sa.bindparam(f"_{name}", type_=type_)


class Statements:
    def __init__(self, tables: Tables, dialect: str) -> None:
        self.on_postgresql = dialect == "postgresql"
        self._insert: Any = postgresql.insert if self.on_postgresql else sqlite.insert
        version = tables.version
        self.raise_version = version.update().where(version.c.version < VERSION).values(version=VERSION)
        self._for_time(tables.subscribers, tables.turns)
        self._for_positions(tables.positions)
        self._for_keys(tables.keys)
        self._for_lines(tables)
        self._for_workers(tables.workers, tables.claims)
        self._for_runs(tables.runs, tables.last_runs)
        self.erase = [each.delete().where(_ours(each)) for each in tables.of_subscribers]

    def _for_time(self, table: sa.Table, turns: sa.Table) -> None:
        c = table.c
        self.progress = sa.select(c.simulated, c.reached).where(_ours(table))
        self.follow = self._insert(table).on_conflict_do_nothing()
        rises = sa.or_(c.reached.is_(None), c.reached < _given("instant"))
        self.reach = table.update().where(_ours(table), rises).values(reached=_given("instant"))
        heard = sa.select(c.subscriber, c.reached).where(_ours(table))
        listen = self._insert(turns).from_select(["subscriber", "reached"], heard)
        self.listen = listen.on_conflict_do_update(
            index_elements=["subscriber"], set_={"reached": listen.excluded.reached}
        )
        self.rewind = table.update().where(_ours(table)).values(reached=_given("instant"))
        self.add_turn = self._insert(turns).on_conflict_do_nothing()
        self.controls = sa.select(turns.c.controls, turns.c.reached).where(_ours(turns))
        self.turn = self.controls.with_for_update()
        self.set_controls = turns.update().where(_ours(turns)).values(controls=_given("controls"))

    def _for_positions(self, table: sa.Table) -> None:
        c = table.c
        self.positions = sa.select(c.name, *c[POSITION_COLUMNS]).where(_ours(table))
        self.add_position = self._insert(table).on_conflict_do_nothing()
        self.remove_position = table.delete().where(_named(table))
        self.move = table.update().where(
            _named(table), c.through == _given("through"), c.utc_offset == _given("offset")
        )

    def _for_keys(self, table: sa.Table) -> None:
        c, twin = table.c, table.alias()
        entries = sa.select(c.name, c.key, *c[ENTRY_COLUMNS]).where(self._among(table, "name", "key"))
        self.entries = {
            None: entries,
            "wait": entries.with_for_update(of=table),
            "skip": entries.with_for_update(of=table, skip_locked=True),
        }
        self.keys = sa.select(c.key).where(_named(table), c.key > _given("key")).order_by(c.key)
        self.keys = self.keys.limit(_given("limit", sa.Integer))
        self.next_name = (
            sa.select(c.name).where(_ours(table), c.name > _given("name")).order_by(c.name).limit(1)
        )
        self.take = table.delete().where(self._among(table, "name", "key", "token"))
        if self.on_postgresql:
            same = (twin.c[column.name] == column for column in table.primary_key)
            free = sa.select(twin.c.token).where(*same).with_for_update(skip_locked=True)
            self.take = self.take.where(free.scalar_subquery().is_not(None))
        put = self._insert_rows(table, "name", "key", *ENTRY_COLUMNS)
        self.put = {False: put.on_conflict_do_nothing(), True: _overwriting(put, table)}
        self.cancel_key, self.cancel_group = (
            (table.delete().where(_named(table), which), sa.select(sa.exists().where(_named(table), which)))
            for which in (c.key == _given("key"), c.group_name == _given("group"))
        )
        count, waits = sa.func.count(), sa.func.coalesce(c.retry_at, 0) / float(BAND) + 0.5
        self.tally = sa.select(
            c.name,
            count,
            count.filter(c.due <= _given("through"), waits < Wait.LADDER.value),
            count.filter(c.retry_at.is_not(None), waits < Wait.GIVEN_UP.value),
            count.filter(waits.between(Wait.GIVEN_UP.value, Wait.PAUSED.value)),
            count.filter(waits > Wait.PAUSED.value),
        )
        self.tally = self.tally.where(_ours(table)).group_by(c.name)

    def _for_lines(self, tables: Tables) -> None:
        """Two of each: for the keys in the order, and for one band of those that have left it."""
        c, limit = tables.keys.c, _given("limit", sa.Integer)
        names = self._rows(sa.Text, sa.Integer).subquery()
        subscriber, name, index = names.c
        spans = self._rows(sa.Integer, sa.BigInteger, sa.BigInteger).subquery()
        _, number, low, high = spans.c
        self.heads, self.line, self.page, self.count = {}, {}, {}, {}
        later = sa.tuple_(c.due, c.key) > sa.tuple_(_given("after", c.due.type), _given("key", sa.Text))
        page = sa.select(c.key, *c[ENTRY_COLUMNS]).where(_named(tables.keys), later).order_by(c.due, c.key)
        waits = tables.is_failing & c.retry_at.between(_given("low"), _given("high"))
        for in_order, standing in (True, tables.is_waiting), (False, waits):
            self.page[in_order, False] = page.where(standing).limit(limit)
            self.page[in_order, True] = self.page[in_order, False].where(c.group_name == _given("group"))
        self.last = (
            sa.select(c.due).where(_named(tables.keys), tables.is_waiting).order_by(c.due.desc()).limit(1)
        )
        for in_order, at, standing in (
            (True, c.due, tables.is_waiting),
            (False, c.retry_at, tables.is_failing),
        ):
            within = sa.select(at).where(_named(tables.keys), standing, at >= low, at < high).correlate(spans)
            counted = sa.select(sa.func.count()).select_from(within.order_by(at).limit(limit).subquery())
            self.count[in_order] = sa.select(number, counted.scalar_subquery())
            after = sa.tuple_(at, c.key) > sa.tuple_(_given("after", at.type), _given("key", sa.Text))
            standing = sa.and_(standing, after, at < _given("before", at.type))
            self.line[in_order] = (
                sa.select(at, c.key).where(_named(tables.keys), standing).order_by(at, c.key).limit(limit)
            )
            first = sa.select(at).where(c.subscriber == subscriber, c.name == name, standing).order_by(at)
            head = sa.func.coalesce(first.limit(1).scalar_subquery(), NO_HEAD).label("head")
            self.heads[in_order] = sa.select(head, index).order_by(head, index).limit(limit)

    def _for_workers(self, workers: sa.Table, claims: sa.Table) -> None:
        self.claims = sa.select(*claims.c[Claim._fields]).where(_ours(claims))
        self.claim = _overwriting(self._insert_rows(claims, *Claim._fields), claims)
        has_snapshot = sa.func.current_setting("transaction_isolation") != "read committed"
        probe = self._rows(*(column.type for column in claims.c[Claim._fields])).where(has_snapshot)
        insert = self._insert(claims).from_select(["subscriber", *Claim._fields], probe)
        self.probe = insert.on_conflict_do_nothing().returning(claims.c.key)
        self.release = claims.delete().where(self._among(claims, "name", "key"))
        self.beat = self._insert(workers).on_conflict_do_update(
            index_elements=list(workers.primary_key), set_={"beats": workers.c.beats + 1}
        )
        owners = sa.select(claims.c.worker, sa.literal(0)).where(_ours(claims), claims.c.worker.is_not(None))
        self.beats = owners.union(sa.select(workers.c.worker, workers.c.beats).where(_ours(workers)))
        self.remove_worker = workers.delete().where(_ours(workers), workers.c.worker == _given("worker"))

    def _for_runs(self, table: sa.Table, last: sa.Table) -> None:
        c = table.c
        self.runs = sa.select(*c[RunRecord._fields]).where(_ours(table)).order_by(c.name, c.number)
        within = _named(table), c.instant >= _given("low"), c.instant < _given("high")
        latest = sa.select(*c[RunRecord._fields]).where(*within).order_by(c.number.desc())
        self.runs_of = latest.limit(_given("limit", sa.Integer))
        self.last_run = sa.select(sa.func.max(c.number)).where(_named(table))
        self.record = _overwriting(self._insert_rows(table, *RunRecord._fields), table)
        self.forget_runs = table.delete().where(_named(table), c.number <= _given("through"))
        columns = "name", "key", *OUTCOME_COLUMNS
        self.last_runs = sa.select(*last.c[columns]).where(self._among(last, "name", "key"))
        later = sa.tuple_(*last.c["name", "key"]) > sa.tuple_(_given("name", sa.Text), _given("key", sa.Text))
        in_order = sa.select(*last.c[columns]).where(_ours(last), later).order_by(*last.c["name", "key"])
        self.last_runs_after = in_order.limit(_given("limit", sa.Integer))
        self.record_last = _overwriting(self._insert_rows(last, *columns), last)
        old = last.alias()
        oldest = sa.select(*old.c["subscriber", "name", "key"]).order_by(old.c.began)
        oldest = oldest.where(_ours(old), old.c.began < _given("before"), old.c.key != TICK)
        self.forget_last = last.delete().where(
            sa.tuple_(*last.primary_key).in_(oldest.limit(_given("limit", sa.Integer)))
        )

    def _among(self, table: sa.Table, *columns: str) -> sa.ColumnElement[bool]:
        """The whole primary key comes from the list, so no plan can scan a countdown for a few keys."""
        rows = self._rows(*(table.c[column].type for column in columns))
        return sa.tuple_(table.c.subscriber, *table.c[columns]).in_(rows)

    def _insert_rows(self, table: sa.Table, *columns: str) -> Any:
        rows = self._rows(*(table.c[column].type for column in columns))
        return self._insert(table).from_select(["subscriber", *columns], rows)

    def _rows(self, *types: Any) -> sa.Select[Any]:
        """Many rows in one parameter, a JSON array of arrays. The limit is a hint to the planner."""
        array, indexes = _given("rows", sa.Text), range(len(types))
        if self.on_postgresql:
            item = (
                sa.func.jsonb_array_elements(sa.cast(array, postgresql.JSONB)).table_valued("value").c.value
            )
            fields: list[Any] = [item.op("->>")(sa.literal_column(str(index))) for index in indexes]
        else:
            item = sa.func.json_each(array).table_valued("value").c.value
            fields = [sa.func.json_extract(item, sa.literal_column(f"'$[{index}]'")) for index in indexes]
        values = zip([_given("subscriber", sa.Text), *fields], [sa.Text, *types], strict=True)
        cast = (sa.cast(value, type_).label(f"c{index}") for index, (value, type_) in enumerate(values))
        # SQLite needs a WHERE to tell the ON of an upsert from that of a join.
        return sa.select(*cast).where(sa.true()).limit(_given("count", sa.Integer))


def _ours(table: sa.FromClause) -> sa.ColumnElement[bool]:
    return table.c.subscriber == _given("subscriber", sa.Text)


def _named(table: sa.Table) -> sa.ColumnElement[bool]:
    return _ours(table) & (table.c.name == _given("name"))


def _overwriting(insert: Any, table: sa.Table) -> Any:
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)
