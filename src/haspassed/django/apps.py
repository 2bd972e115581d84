"""Starting up: importing each app's timers.py, and checking what it declares."""

import os
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.db.models.signals import pre_migrate

from haspassed.django.discovery import find_subscribers
from haspassed.stores import django_alias
from haspassed.subscriber.access import check_handlers, is_yes
from haspassed.subscriber.subscriber import runtime_of

_SIMULATED = "HASPASSED_SIMULATED"


class HasPassedConfig(AppConfig):
    name = "haspassed.django"
    label = "haspassed"
    verbose_name = "Timers"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for subscriber in find_subscribers().values():
            # The web processes must agree with the worker, as their events say which time they are in.
            access = runtime_of(subscriber).access
            if access.simulated_setting is None and _SIMULATED not in os.environ:
                value = getattr(settings, _SIMULATED, None)
                access.simulated_setting = None if value is None else is_yes(_SIMULATED, value)
        checks.register(check_subscribers, "haspassed")
        pre_migrate.connect(make_tables_without_migrations, sender=self)


def check_subscribers(**_: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = []
    for name, subscriber in find_subscribers().items():
        runtime = runtime_of(subscriber)
        try:
            if django_alias(runtime.access.setting):
                check_handlers(runtime.declared.handlers, runtime.access.store)
        except ValueError as error:
            errors.append(checks.Error(str(error), obj=name, id="haspassed.E001"))
    return errors


def make_tables_without_migrations(using: str, **_: Any) -> None:
    """A test run may turn migrations off. Django would then make the tables from the models, less exactly."""
    from haspassed.django.schema import MakeTables

    if MigrationLoader.migrations_module(HasPassedConfig.label)[0] is None:
        with connections[using].schema_editor(atomic=False) as editor:
            MakeTables().database_forwards(HasPassedConfig.label, editor, None, None)
