"""Keeps Alembic's autogenerate from dropping haspassed's tables."""

from haspassed.stores import DEFAULT_PREFIX, check_prefix
from haspassed.stores.tables import Tables

__all__ = ["include_name"]


def include_name(
    name: str | None, type_: str, parent_names: object, *, table_prefix: str = DEFAULT_PREFIX
) -> bool:
    """For `context.configure(include_name=...)`. False for haspassed's own tables, and true for all else."""
    return type_ != "table" or name not in Tables(check_prefix(table_prefix)).metadata.tables
