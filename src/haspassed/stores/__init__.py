"""Where subscribers keep their state."""

import re
from typing import TYPE_CHECKING, TypeAlias

from haspassed.stores.memory import MemoryStore
from haspassed.stores.store import Store

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

StoreSetting: TypeAlias = "str | URL | Engine | AsyncEngine"

MEMORY = "memory://"


def check_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,39}", prefix):
        raise ValueError(f"table_prefix {prefix!r} must be 1 to 40 of a-z, 0-9 and '_', with no digit first")
    return prefix


def make_store(setting: StoreSetting, prefix: str, *, scratch: bool = False) -> Store:
    """The store that a setting names, not yet opened. A scratch one is a fake clock's temporary file."""
    if isinstance(setting, str) and setting.strip().lower() == MEMORY:
        return MemoryStore()
    from haspassed.stores.sqlalchemy import SqlStore

    return SqlStore(setting, prefix, scratch=scratch)
