"""Where subscribers keep their state."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

from haspassed.stores.memory import MemoryStore
from haspassed.stores.store import Store

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

StoreSetting: TypeAlias = "str | URL | Engine | AsyncEngine"

MEMORY = "memory://"
DEFAULT_PREFIX = "haspassed_"


def check_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,39}", prefix):
        raise ValueError(f"table_prefix {prefix!r} must be 1 to 40 of a-z, 0-9 and '_', with no digit first")
    return prefix


def django_alias(setting: "StoreSetting | None") -> str | None:
    """Return the DATABASES alias in a django:// setting, or None for any other setting."""
    found = re.fullmatch(r"django:/*(.*?)/?", setting.strip(), re.I) if isinstance(setting, str) else None
    return (found[1] or "default") if found else None


def make_store(setting: StoreSetting, prefix: str, *, scratch: bool = False, faked: bool = False) -> Store:
    """Return the store that a setting names, without opening it.

    `scratch` marks a fake clock's temporary file. `faked` says that a fake clock in this process will use it.
    """
    if isinstance(setting, str) and setting.strip().lower() == MEMORY:
        return MemoryStore()
    if alias := django_alias(setting):
        if not find_spec("django"):
            raise ValueError("a django:// store needs Django: install haspassed's `django` extra")
        from haspassed.stores.django.store import DjangoStore

        return DjangoStore(alias, prefix, under_test=faked)
    from haspassed.stores.sqlalchemy import SqlStore

    return SqlStore(setting, prefix, scratch=scratch)
