"""The operation of the app's migrations. It applies the store's own script, so the two cannot differ."""

from collections.abc import Callable
from typing import Any

from django.apps import apps
from django.db import router
from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ModelState

from haspassed.django.models import TABLES
from haspassed.stores import migrations
from haspassed.stores.django.executing import VENDORS, Executor
from haspassed.stores.django.transactions import Block
from haspassed.stores.sql import Execute


class MakeTables(Operation):
    """Makes the tables or brings them up to date, also if a store that was given by URL has made them.

    It begins its own transactions, so a migration that has it is not atomic. Each new version of the tables
    is one more migration with this operation.
    """

    def describe(self) -> str:
        return "Make haspassed's tables, or bring them up to date"

    def state_forwards(self, app_label: str, state: Any) -> None:
        for model in apps.get_app_config(app_label).get_models():
            state.add_model(ModelState.from_model(model))

    def database_forwards(self, app_label: str, editor: Any, from_state: Any, to_state: Any) -> None:
        connection = editor.connection

        def transact(action: Callable[[Execute], Any]) -> Any:
            execute = Executor(connection, migrations.LONGEST_MIGRATION)
            return Block(connection, "write").transact(lambda: action(execute), migrations.LONGEST_MIGRATION)

        # A project may have other kinds of database beside the store's.
        if connection.vendor not in VENDORS or not router.allow_migrate(connection.alias, app_label):
            return
        if editor.collect_sql:
            for statement in migrations.script(TABLES, connection.vendor):
                editor.execute(statement, None)
        elif migrations.version_of(TABLES, connection.vendor, Executor(connection, 30)) != migrations.VERSION:
            migrations.migrate(TABLES, connection.vendor, transact)

    def database_backwards(self, app_label: str, editor: Any, from_state: Any, to_state: Any) -> None:
        """The tables stay, as they hold live countdowns."""
