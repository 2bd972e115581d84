"""The tables, and their version.

They are a stored format. A change takes a new VERSION, and a step in `upgrade` that tests run on
tables made by every earlier release.
"""

import zlib

import sqlalchemy as sa

VERSION = 1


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
            whole("size"),
            whole("instant"),
            whole("attempt"),
            sa.Column("began", sa.Double, nullable=False),
            sa.Column("status", sa.Text, nullable=False),
            sa.Column("duration", sa.Double),
            sa.Column("error", sa.Text),
        )
        self.is_waiting = sa.and_(keys.c.due.is_not(None), keys.c.retry_at.is_(None))
        self.is_failing = keys.c.retry_at.is_not(None)
        for name, columns, where in (
            ("due", ["due", "key"], self.is_waiting),
            ("failing", ["retry_at", "key"], self.is_failing),
            ("group", ["group_name"], keys.c.group_name.is_not(None)),
        ):
            indexed = [keys.c[column] for column in ["subscriber", "name", *columns]]
            sa.Index(f"{prefix}keys_{name}", *indexed, postgresql_where=where, sqlite_where=where)

    def lock_id(self, purpose: str) -> int:
        """The number of a PostgreSQL advisory lock."""
        return zlib.crc32(f"{self.prefix}/{purpose}".encode())

    def exist(self, connection: sa.Connection) -> bool:
        """Whether the tables are there. Those of an unknown version are refused."""
        if not sa.inspect(connection).has_table(
            self.version.name, connection.schema_for_object(self.version)
        ):
            return False
        found = connection.scalar(sa.select(self.version.c.version))
        if found != VERSION:
            raise ValueError(
                f"the tables {self.prefix}* have schema version {found}, and this haspassed knows {VERSION}: "
                "upgrade haspassed; nothing was changed"
            )
        return True

    def upgrade(self, connection: sa.Connection) -> None:
        """Bring the tables to VERSION, in a transaction that on SQLite already holds the write lock."""
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(self.lock_id("schema"))))
        if not self.exist(connection):
            self.metadata.create_all(connection, checkfirst=False)
            connection.execute(self.version.insert().values(version=VERSION))
