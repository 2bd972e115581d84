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
    float: models.FloatField,
    bool: models.BooleanField,
}


def _model_of(table: sa.Table) -> type[models.Model]:
    """By these, `flush` and a TransactionTestCase empty the tables, and `dumpdata` copies them."""
    fields = {each.name: _FIELDS[each.type.python_type](null=each.nullable) for each in table.c}
    first, *others = table.primary_key.columns.keys()
    if others:
        fields["pk"] = models.CompositePrimaryKey(first, *others)
    else:
        fields[first] = _FIELDS[table.c[first].type.python_type](primary_key=True)
    meta = type("Meta", (), {"db_table": table.name, "default_permissions": ()})
    name = "Stored" + table.name.removeprefix(DEFAULT_PREFIX).title().replace("_", "")
    return type(name, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})


STORED = [_model_of(table) for table in TABLES.of_subscribers]
