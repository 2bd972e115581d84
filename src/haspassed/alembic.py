"""Keeps Alembic's autogenerate from dropping haspassed's tables."""

from haspassed.stores import DEFAULT_PREFIX, check_prefix
from haspassed.stores.migrations.from_0_2 import OLD_TABLES
from haspassed.stores.tables import Tables

__all__ = ["include_name"]


def include_name(
    name: str | None, type_: str, parent_names: object, *, table_prefix: str = DEFAULT_PREFIX
) -> bool:
    """For `context.configure(include_name=...)`. False for haspassed's own tables, and true for all else."""
    own = {*Tables(check_prefix(table_prefix)).metadata.tables, *(table_prefix + each for each in OLD_TABLES)}
    return type_ != "table" or name not in own
