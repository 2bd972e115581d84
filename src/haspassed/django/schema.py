"""The operation of the app's migrations. It is made from the store's own tables, so the two cannot differ."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from django.apps import apps
from django.db import router
from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ModelState
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

from haspassed.django.models import TABLES
from haspassed.stores.django.executing import DIALECTS, Connection
from haspassed.stores.migrations import REVISION, check_version, schema_lock


class MakeTables(Operation):
    """Adds what is missing, and so adopts tables that a store given by URL has made.

    Tables only gain, so each new revision is one more migration with this operation.
    """

    def describe(self) -> str:
        return "Make haspassed's tables, or bring them up to date"

    def state_forwards(self, app_label: str, state: Any) -> None:
        for model in apps.get_app_config(app_label).get_models():
            state.add_model(ModelState.from_model(model))

    def database_forwards(self, app_label: str, editor: Any, from_state: Any, to_state: Any) -> None:
        connection = editor.connection
        # A project may have other kinds of database beside the store's.
        if connection.vendor in DIALECTS and router.allow_migrate(connection.alias, app_label):
            for statement in _statements(connection):
                editor.execute(statement, None)

    def database_backwards(self, app_label: str, editor: Any, from_state: Any, to_state: Any) -> None:
        """The tables stay: they hold live countdowns, and an earlier release runs on them."""


def _statements(connection: Connection) -> Iterator[str]:
    def sql(statement: Any) -> str:
        dialect = DIALECTS[connection.vendor]
        return str(statement.compile(dialect=dialect, compile_kwargs={"literal_binds": True})).strip()

    def value_in(table: sa.Table) -> Any:
        if table.name in existing:
            cursor.execute(sql(table.select()))
            return (cursor.fetchone() or [None])[0]
        return None

    if connection.vendor == "postgresql":
        yield sql(schema_lock(TABLES))
    with connection.cursor() as cursor:
        existing = connection.introspection.table_names(cursor)
        if (version := value_in(TABLES.version)) is not None:
            check_version(TABLES, version)
        for table in TABLES.metadata.tables.values():
            if table.name not in existing:
                yield sql(CreateTable(table))
                yield from sorted(sql(CreateIndex(index)) for index in table.indexes)
                continue
            columns = [
                each.name for each in connection.introspection.get_table_description(cursor, table.name)
            ]
            for column in table.c:
                if column.name not in columns:
                    yield f"ALTER TABLE {table.name} ADD COLUMN {sql(CreateColumn(column))}"
        if version is None:
            yield sql(TABLES.version.insert().values(version=1))
        if (value_in(TABLES.revision) or 0) < REVISION:
            yield sql(TABLES.revision.delete())
            yield sql(TABLES.revision.insert().values(revision=REVISION))
