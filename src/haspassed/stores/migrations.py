"""Making the tables, and bringing those of an earlier release up to date.

Two numbers describe them. The *revision* says which tables there are. Each one only adds tables, so a
migration takes no lock on any that the application uses, and earlier releases run on beside it.

The *version* says what a reader must understand, and a release refuses one that it does not know. It stays
1 until a row is written that 0.1 could not act on.
"""

import zlib

import sqlalchemy as sa

from haspassed.stores.tables import Tables

VERSION = 2
REVISION = 1


def check_version(tables: Tables, found: int | None) -> None:
    if found not in range(1, VERSION + 1):
        raise ValueError(
            f"the tables {tables.prefix}* have schema version {found}, and this haspassed knows {VERSION}: "
            "upgrade haspassed; nothing was changed"
        )


def revision_of(tables: Tables, connection: sa.Connection) -> int | None:
    """None with no tables, and 0 for those of 0.1. An unknown version is refused."""
    inspector, schema = sa.inspect(connection), connection.schema_for_object(tables.version)
    if not inspector.has_table(tables.version.name, schema):
        return None
    check_version(tables, connection.scalar(sa.select(tables.version.c.version)))
    if not inspector.has_table(tables.revision.name, schema):
        return 0
    return connection.scalar(sa.select(tables.revision.c.revision)) or 0


def schema_lock(tables: Tables) -> sa.Executable:
    """On PostgreSQL, the one that 0.1 takes."""
    return sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(f"{tables.prefix}/schema".encode())))


def migrate(tables: Tables, connection: sa.Connection) -> None:
    """Bring the tables to REVISION, in a transaction that on SQLite already holds the write lock."""
    if connection.dialect.name == "postgresql":
        connection.execute(schema_lock(tables))
    revision = revision_of(tables, connection)
    if revision is None or revision < REVISION:
        tables.metadata.create_all(connection)
        if revision is None:
            connection.execute(tables.version.insert().values(version=1))
        connection.execute(tables.revision.delete())
        connection.execute(tables.revision.insert().values(revision=REVISION))
