"""Models for Django's own use. Domain code reads and changes keys through its subscriber."""

from typing import Any

import sqlalchemy as sa
from django.db import models

from haspassed.stores import DEFAULT_PREFIX
from haspassed.stores.tables import Tables

TABLES = Tables(DEFAULT_PREFIX)
_FIELDS: dict[type, Any] = {
    str: models.TextField,
    int: models.BigIntegerField,
    bool: models.BooleanField,
}


def _model_of(table: sa.Table) -> type[models.Model]:
    """By these, `flush` and a TransactionTestCase empty the tables, and `dumpdata` copies them."""
    fields = {each.name: _FIELDS[each.type.python_type](null=each.nullable) for each in table.c}
    first, *others = table.primary_key.columns.keys()
    if first == "id":
        fields["id"] = models.BigAutoField(primary_key=True)
    elif others:
        fields["pk"] = models.CompositePrimaryKey(first, *others)
    else:
        fields[first] = _FIELDS[table.c[first].type.python_type](primary_key=True)
    meta = type("Meta", (), {"db_table": table.name, "default_permissions": ()})
    name = "Stored" + table.name.removeprefix(DEFAULT_PREFIX).title().replace("_", "")
    return type(name, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})


STORED = [_model_of(table) for table in TABLES.of_subscribers.values()]
globals().update({model.__name__: model for model in STORED})  # `manage.py shell` imports each by its name


class _Nothing(models.Manager[Any]):
    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class _Page(models.Model):
    """A page of the admin, and its permissions. It has no table."""

    objects = _Nothing()

    class Meta:
        abstract = True
        managed = False
        base_manager_name = "objects"
        default_permissions = ("view",)


class Key(_Page):
    class Meta(_Page.Meta):
        permissions = (
            ("fire_key", "Can fire key"),
            ("skip_key", "Can skip key"),
            ("pause_key", "Can pause and resume key"),
            ("cancel_key", "Can cancel key"),
        )


class Handler(_Page):
    class Meta(_Page.Meta):
        permissions = (
            ("fire_handler", "Can trigger and retry handler"),
            ("skip_handler", "Can skip failed work of handler"),
            ("pause_handler", "Can pause and resume handler"),
        )


class Run(_Page):
    pass
