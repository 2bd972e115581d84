"""The tables. They are a stored format: see migrations/. records.py says what each column means."""

from typing import Any, get_args, get_type_hints

import sqlalchemy as sa

from haspassed.stores.records import CalendarRow, Claim, HandlerRow, HistoryRow, OutboxRow, Progress, WorkRow

# Each index of `work` is partial. A query repeats the condition of the index that it is meant to use.
IN_ORDER = "state IN ('waiting', 'delayed', 'postponed', 'given_up') AND NOT blocked"
RETRIED = "state IN ('delayed', 'postponed', 'deferred') AND NOT blocked"
HOLDS_ITS_SUBJECT = "state IN ('waiting', 'delayed', 'postponed', 'deferred', 'given_up')"
OF_A_PUBLISHER = f"publisher IS NOT NULL AND held_at IS NULL AND {IN_ORDER}"
OF_TICKS = "kind IN ('tick', 'extra')"
NOT_OF_TICKS = "kind NOT IN ('tick', 'extra')"
SUCCEEDED = "(status = 'successful')"

# Byte order, so that keys due at one instant run in the same order on every database.
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_TYPES: dict[object, Any] = {int: sa.BigInteger, bool: sa.Boolean}


def fields_of(record: type) -> dict[str, Any]:
    """Return the columns that a record is written to. The database fills in `id`."""
    return {name: hint for name, hint in get_type_hints(record).items() if name != "id"}


def type_of(hint: Any) -> Any:
    return _TYPES.get((get_args(hint) or [hint])[0], _TEXT)


class Tables:
    def __init__(self, prefix: str, schema: str | None = None) -> None:
        self.prefix = prefix
        self.schema = schema
        self.metadata = sa.MetaData(schema=schema)
        self.of_subscribers: dict[str, sa.Table] = {}
        self._add("progress", [], fields_of(Progress))
        self._add("handlers", ["name"], {"name": str} | fields_of(HandlerRow))
        self._add("heartbeats", ["worker"], {"worker": int, "beats": int, "seen_at": int | None})
        self._add(
            "work",
            ["name", "key"],
            fields_of(WorkRow) | {"blocked": bool},
            order=("name, kind, at, arrival, key", IN_ORDER),
            retries=("name, state, retry_at_ms, key", RETRIED),
            subject=("subject, COALESCE(held_at, at), arrival", HOLDS_ITS_SUBJECT),
            blocked=("subject, at, arrival", "blocked"),
            listing=("name, state, due, key", NOT_OF_TICKS),
            ticks=("kind", OF_TICKS),
            group=("group_name, due, name, key", "group_name IS NOT NULL"),
            publisher=("publisher, at", OF_A_PUBLISHER),
            calendar=("calendar, revision", "calendar IS NOT NULL"),
        )
        self._add("calendars", ["name"], fields_of(CalendarRow))
        self._add("rates", ["name"], {"name": str, "next_us": int})  # when a handler's next run may start
        claims = self._add("claims", ["subject"], fields_of(Claim))
        sa.Index(f"{prefix}claims_ordered", claims.c.subscriber, unique=True, **_only("ordered"))
        self._add(
            "history",
            None,
            fields_of(HistoryRow),
            name=(f"name, {SUCCEEDED}, ended, id", None),
            key=("key, ended, id", "key IS NOT NULL"),
            group=("group_name, ended, id", "group_name IS NOT NULL"),
            early=("name, due, key", "early"),
        )
        self._add("outbox", None, fields_of(OutboxRow), order=("kept_as, id", None))
        # The ids of the events that have come, and with `set_aside` the messages that could not be read.
        self._add(
            "received",
            ["key"],
            {"key": str, "received_at": int, "set_aside": str | None},
            age=("received_at", None),
            aside=("key", "set_aside IS NOT NULL"),
        )
        self.version = sa.Table(
            f"{prefix}version",
            self.metadata,
            sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        )

    def name(self, table: str) -> str:
        """Return a table's full name, for use in SQL."""
        schema = '"{}".'.format(self.schema.replace('"', '""')) if self.schema else ""
        return f"{schema}{self.prefix}{table}"

    def _add(
        self, name: str, key: list[str] | None, fields: dict[str, Any], /, **indexes: tuple[str, str | None]
    ) -> sa.Table:
        """Define a table whose indexes begin with `subscriber`. With no `key`, the primary key is an `id`."""
        primary = [] if key is None else ["subscriber", *key]
        columns: list[Any] = [
            sa.Column(
                column,
                type_of(hint),
                primary_key=column in primary,
                nullable=type(None) in get_args(hint),
                autoincrement=False,
            )
            for column, hint in ({"subscriber": str} | fields).items()
        ]
        if key is None:
            number = sa.BigInteger().with_variant(sa.Integer, "sqlite")
            columns.append(sa.Column("id", number, sa.Identity(), primary_key=True))
        columns += [
            sa.Index(f"{self.prefix}{name}_{index}", sa.text(f"subscriber, {indexed}"), **_only(where))
            for index, (indexed, where) in indexes.items()
        ]
        # By default SQLite reuses ids, and a repeated delete would then remove a later row.
        table = sa.Table(self.prefix + name, self.metadata, *columns, sqlite_autoincrement=key is None)
        self.of_subscribers[name] = table
        return table


def _only(where: str | None) -> dict[str, Any]:
    return {"postgresql_where": sa.text(where), "sqlite_where": sa.text(where)} if where else {}
