"""The tables. They are a stored format, and only gain: see migrations.py.

`keys.retry_at` also says what a key that has left the order waits for. It is a time plus BAND times the
number of its `Wait`, so that one index serves every kind, and 0.1 takes all but a backoff for the far future.
"""

import sqlalchemy as sa

BAND = 10**12


class Tables:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.metadata = metadata = sa.MetaData()
        # Byte order, so that keys due at one instant run in the same order on every database.
        text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

        def key(name: str) -> sa.Column[str]:
            return sa.Column(name, text, primary_key=True)

        def whole(name: str, *, nullable: bool = False) -> sa.Column[int]:
            return sa.Column(name, sa.BigInteger, nullable=nullable)

        def failure() -> list[sa.schema.SchemaItem]:
            return [
                whole("failed_instant", nullable=True),
                whole("attempts", nullable=True),
                sa.Column("retry_at", sa.Double),
                sa.Column("error", sa.Text),
            ]

        def outcome() -> list[sa.schema.SchemaItem]:
            return [
                whole("size"),
                whole("instant"),
                whole("attempt"),
                sa.Column("began", sa.Double, nullable=False),
                sa.Column("status", sa.Text, nullable=False),
                sa.Column("duration", sa.Double),
                sa.Column("error", sa.Text),
            ]

        self.version = sa.Table(
            f"{prefix}version", metadata, sa.Column("version", sa.Integer, nullable=False)
        )
        self.subscribers = sa.Table(
            f"{prefix}subscribers",
            metadata,
            key("subscriber"),
            sa.Column("simulated", sa.Boolean, nullable=False),
            whole("reached", nullable=True),
        )
        self.positions = sa.Table(
            f"{prefix}positions",
            metadata,
            key("subscriber"),
            key("name"),
            whole("through"),
            whole("utc_offset"),
            *failure(),
        )
        self.keys = keys = sa.Table(
            f"{prefix}keys",
            metadata,
            key("subscriber"),
            key("name"),
            key("key"),
            whole("token"),
            whole("started"),
            whole("due", nullable=True),
            sa.Column("terms", sa.Text),
            sa.Column("payload", sa.Text),
            sa.Column("group_name", text),
            *failure(),
        )
        self.runs = sa.Table(
            f"{prefix}runs",
            metadata,
            key("subscriber"),
            key("name"),
            sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column("key", text),
            *outcome(),
        )
        self.revision = sa.Table(
            f"{prefix}revision", metadata, sa.Column("revision", sa.Integer, nullable=False)
        )
        # `reached` as a worker with claims last stored it. Workers lock this row to take turns at claiming.
        self.turns = sa.Table(
            f"{prefix}turns",
            metadata,
            key("subscriber"),
            whole("reached", nullable=True),
            sa.Column("controls", sa.Text),
        )
        # Each key's latest run, and with no key each handler's latest success.
        self.last_runs = sa.Table(
            f"{prefix}last_runs",
            metadata,
            key("subscriber"),
            key("name"),
            key("key"),
            *outcome(),
            sa.Index(f"{prefix}last_runs_began", "subscriber", "began"),
        )
        self.workers = sa.Table(
            f"{prefix}workers",
            metadata,
            key("subscriber"),
            sa.Column("worker", sa.BigInteger, primary_key=True, autoincrement=False),
            whole("beats"),
        )
        self.claims = sa.Table(
            f"{prefix}claims",
            metadata,
            key("subscriber"),
            key("name"),
            key("key"),
            whole("token"),
            whole("worker", nullable=True),
            sa.Column("lane", sa.Text, nullable=False),
            whole("instant"),
            whole("attempt"),
            sa.Column("began", sa.Double, nullable=False),
            whole("deaths"),
        )
        self.of_subscribers = [table for table in metadata.tables.values() if "subscriber" in table.c]
        self.is_waiting = sa.and_(keys.c.due.is_not(None), keys.c.retry_at.is_(None))
        self.is_failing = keys.c.retry_at.is_not(None)
        for name, columns, where in (
            ("due", ["due", "key"], self.is_waiting),
            ("failing", ["retry_at", "key"], self.is_failing),
            ("group", ["group_name"], keys.c.group_name.is_not(None)),
        ):
            indexed = [keys.c[column] for column in ["subscriber", "name", *columns]]
            sa.Index(f"{prefix}keys_{name}", *indexed, postgresql_where=where, sqlite_where=where)
