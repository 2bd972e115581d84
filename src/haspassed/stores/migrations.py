"""Making the tables, and bringing those of an earlier release up to date.

Two numbers describe them. The *revision* says which tables there are. Each one only adds tables, so a
migration takes no lock on any that the application uses, and earlier releases run on beside it.

The *version* says what a reader must understand, and a release refuses one that it does not know. It stays
1 until a row is written that 0.1 could not act on.
"""

import re
import zlib
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from haspassed.stores.store import LOCK_PATIENCE
from haspassed.stores.tables import Tables
from haspassed.stores.transactions import state_of

VERSION = 2
REVISION = 1

_MAY_NOT_CREATE = "42501", "3F000"  # no such right, and no schema that it may use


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
        try:
            tables.metadata.create_all(connection)
        except sa.exc.DBAPIError as error:
            if state_of(error) not in _MAY_NOT_CREATE:
                raise
            raise PermissionError(
                f"{'the' if revision is None else 'some new'} tables {tables.prefix}* are missing, and this "
                f"role may not create them ({str(error.orig).splitlines()[0]}): as a role that may, run "
                "`haspassed manage APP migrate`, or apply what `haspassed manage APP sql` prints"
            ) from None
        for statement in _marks(tables):
            connection.execute(statement)


def script(tables: Tables, dialect: str, schemas: Any) -> list[str]:
    """For any revision, and for none. Applied twice, it changes nothing."""
    on_postgresql = dialect == "postgresql"
    statements: list[Any] = []
    # A script that is cut short must not leave a version table with no row.
    for table in sorted(tables.metadata.tables.values(), key=lambda table: table is tables.version):
        statements.append(CreateTable(table, if_not_exists=True))
        indexes = sorted(table.indexes, key=lambda index: str(index.name))
        statements += [CreateIndex(index, if_not_exists=True) for index in indexes]
    compiler: Any = postgresql if on_postgresql else sqlite
    options = {
        "dialect": compiler.dialect(),
        "compile_kwargs": {"literal_binds": True},
        "schema_translate_map": schemas,
        "render_schema_translate": bool(schemas),
    }
    texts = [
        re.sub(r" +\n", "\n", str(each.compile(**options)).strip()) for each in statements + _marks(tables)
    ]
    # CREATE INDEX locks its table even when the index exists, and writers queue behind it.
    return (
        [f"SET lock_timeout = '{LOCK_PATIENCE}s'", *texts, "RESET lock_timeout"] if on_postgresql else texts
    )


def _marks(tables: Tables) -> list[sa.Executable]:
    def unless_it_has_a_row(table: sa.Table, number: int) -> sa.Executable:
        row = sa.select(sa.literal(number, sa.Integer)).where(~sa.select(table).exists())
        return table.insert().from_select(list(table.c), row)

    return [
        unless_it_has_a_row(tables.version, 1),
        tables.revision.delete().where(tables.revision.c.revision < REVISION),
        unless_it_has_a_row(tables.revision, REVISION),
    ]
