"""Making the tables, and bringing those of an earlier release up to date.

It is all plain SQL, so that `migrate`, `manage sql` and Django's migration apply the same statements.
"""

import time
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from haspassed.stores.migrations import from_0_2
from haspassed.stores.sql import Execute
from haspassed.stores.tables import Tables
from haspassed.stores.transactions import state_of

VERSION = 3
_BEATING = "HP001"  # the SQLSTATE of the refusal below
STILL_RUNNING = (
    "a worker of haspassed 0.2 is running on these tables, and cannot run beside this release: stop every "
    "process of 0.2 that uses them, run `haspassed manage APP migrate` or `manage.py migrate`, and then "
    "start the new processes; nothing was changed"
)
LISTEN_FOR = 3  # seconds to watch for heartbeats; a worker of 0.2 writes one each second
LONGEST_MIGRATION = 6 * 3600
_LONGEST_LOCK_WAIT = "20s"


def version_of(tables: Tables, dialect: str, execute: Execute) -> int | None:
    """Return the tables' version, or None if there are no tables. Raise for a later release's version."""
    if dialect == "postgresql":
        _check_encodings(execute)
    if not _exists(tables, "version", dialect, execute):
        return None
    [[version]] = execute(f"SELECT max(version) FROM {tables.name('version')}", {}).rows
    if version not in range(1, VERSION + 1):
        raise ValueError(_too_new(tables, version))
    return int(version)


def migrate(tables: Tables, dialect: str, transact: Callable[[Callable[[Execute], Any]], Any]) -> None:
    """Bring the tables to VERSION. `transact` runs a function in a transaction that may write."""
    # SQLite's script cannot wait for heartbeats. None are left if another process has migrated meanwhile.
    if dialect == "sqlite" and (before := transact(partial(workers, tables))):
        time.sleep(LISTEN_FOR)
        if transact(partial(workers, tables)) not in ([], before):
            raise ValueError(STILL_RUNNING)
    transact(partial(apply, tables, dialect))


def apply(tables: Tables, dialect: str, execute: Execute) -> None:
    version = version_of(tables, dialect, execute) if dialect == "sqlite" else None
    try:
        for statement in script(tables, dialect, is_new=version is None) if version != VERSION else ():
            execute(statement, {})
    except Exception as error:
        if state_of(error) == _BEATING:
            raise ValueError(STILL_RUNNING) from None
        raise


def workers(tables: Tables, execute: Execute) -> list[object]:
    """Return the heartbeats and claims of 0.2's workers, on SQLite."""
    if not (_exists(tables, "workers", "sqlite", execute)):
        return []
    queries = f"SELECT * FROM {tables.name('workers')}", f"SELECT * FROM {tables.name('claims')} WHERE worker"
    return [tuple(row) for query in queries for row in execute(query, {}).rows]


def script(tables: Tables, dialect: str, *, is_new: bool = False) -> list[str]:
    """Return the statements that create the tables or upgrade those of any release, in one transaction."""
    compiler = (postgresql if dialect == "postgresql" else sqlite).dialect(paramstyle="named")
    own = tables.of_subscribers.values()

    def sql(statement: Any) -> str:
        return str(statement.compile(dialect=compiler)).strip().replace(" \n", "\n")

    make = [sql(CreateTable(table, if_not_exists=True)) for table in own]
    index = sorted(sql(CreateIndex(each, if_not_exists=True)) for table in own for each in table.indexes)
    version = tables.name("version")
    mark = [
        f"DROP TABLE IF EXISTS {version}",  # it had no primary key
        sql(CreateTable(tables.version)),
        f"INSERT INTO {version} VALUES ({VERSION})",
    ]
    before, move, after = from_0_2.statements(tables, dialect)
    if dialect == "sqlite":
        return [*make, *index, *mark] if is_new else [*before, *make, *move, *after, *index, *mark]
    upgrade = [*before, *make, *move, *index, *mark, _copying_rights(tables), *after]
    upgrade += [f"ANALYZE {tables.name(table)}" for table in ("work", "history")]
    beats = f"(SELECT COALESCE(sum(beats), 0) FROM {tables.name('workers')})"
    return [
        f"""DO $haspassed$
DECLARE found_version integer; beats_before numeric; old_owner text; right_ record; table_ text;
BEGIN
PERFORM pg_advisory_xact_lock({zlib.crc32(f"{tables.prefix}/schema".encode())});
PERFORM 1 FROM pg_class LIMIT 1; -- taking a table's lock shows the tables that were made meanwhile
IF to_regclass({_quoted(version)}) IS NULL THEN
{_joined([*make, *index, *mark[1:]])}
RETURN;
END IF;
found_version := (SELECT max(version) FROM {version});
IF found_version = {VERSION} THEN RETURN; END IF;
IF found_version > {VERSION} THEN RAISE {_quoted(_too_new(tables, "%"))}, found_version; END IF;
IF to_regclass({_quoted(tables.name("workers"))}) IS NOT NULL THEN
    beats_before := {beats};
    IF beats_before > 0 THEN PERFORM pg_sleep({LISTEN_FOR}); END IF;
    IF {beats} NOT IN (0, beats_before) THEN
        RAISE {_quoted(STILL_RUNNING)} USING ERRCODE = '{_BEATING}';
    END IF;
END IF;
PERFORM set_config('lock_timeout', '{_LONGEST_LOCK_WAIT}', true);
{_joined(upgrade)}
END
$haspassed$"""
    ]


def _copying_rights(tables: Tables) -> str:
    """Return SQL that copies the owner and the grants of the old `keys` table to the new tables."""
    old = f"FROM pg_class WHERE oid = to_regclass({_quoted(tables.name('keys'))})"
    names = ", ".join(_quoted(tables.name(each)) for each in (*tables.of_subscribers, "version"))
    return f"""old_owner := (SELECT CAST(CAST(relowner AS regrole) AS text) {old});
FOREACH table_ IN ARRAY ARRAY[{names}] LOOP
    EXECUTE 'ALTER TABLE ' || table_ || ' OWNER TO ' || old_owner;
    FOR right_ IN SELECT (aclexplode(relacl)).* {old} LOOP
        EXECUTE 'GRANT ' || right_.privilege_type || ' ON ' || table_ || ' TO '
            || CASE right_.grantee WHEN 0 THEN 'PUBLIC'
                ELSE CAST(CAST(right_.grantee AS regrole) AS text) END;
    END LOOP;
END LOOP"""


def _check_encodings(execute: Execute) -> None:
    """Require UTF-8: a single key or error that the database could not store would stall all work."""
    [[server, client]] = execute(
        "SELECT current_setting('server_encoding'), current_setting('client_encoding')", {}
    ).rows
    if server != "UTF8":
        raise ValueError(
            f"the store's database has the encoding {server}, which cannot hold every key and error: "
            "use one that is made with ENCODING 'UTF8'. pg_dump and pg_restore move tables to it"
        )
    if client not in ("UTF8", "UNICODE"):
        raise ValueError(
            f"the store's connections have the client_encoding {client}, which cannot carry every key and "
            "error: set it to utf8"
        )


def _exists(tables: Tables, table: str, dialect: str, execute: Execute) -> bool:
    if dialect == "postgresql":
        return bool(execute(f"SELECT to_regclass({_quoted(tables.name(table))}) IS NOT NULL", {}).rows[0][0])
    schema = tables.name("").removesuffix(tables.prefix)
    return bool(
        execute(f"SELECT 1 FROM {schema}sqlite_master WHERE name = '{tables.prefix}{table}'", {}).rows
    )


def _too_new(tables: Tables, version: object) -> str:
    return (
        f"the tables {tables.prefix}* have schema version {version}, and this haspassed knows {VERSION}: "
        "upgrade haspassed; nothing was changed"
    )


def _quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def _joined(statements: list[str]) -> str:
    return "\n".join(f"{statement};" for statement in statements)
