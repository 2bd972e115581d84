"""Reading a store's URL. No message here quotes the text, whose password may be anywhere in it."""

import os
import re
import sqlite3

import sqlalchemy as sa

from haspassed.stores import django_alias

_OLDEST_SQLITE = (3, 30)  # the first with FILTER on an aggregate


def shown(text: str) -> str:
    """Return a URL without its password, and without its query, which may also hold a password."""
    return text.strip() if django_alias(text) else str(parse(text).set(query={}))


def place_of(url: sa.URL) -> tuple[object, ...]:
    if url.get_backend_name() == "sqlite":
        return ("sqlite", os.path.realpath(url.database or ""))
    return (url.username, url.host, url.port, url.database, *url.query.items())


def _with_hosts_in_query(text: str) -> str | sa.URL:
    """Turn libpq's comma-separated hosts into the `host=` parameters that SQLAlchemy expects."""
    found = re.fullmatch(r"([^/]+//(?:[^/]*@)?+)([^/@?]+,[^/@?]+)([^@]*)", text)
    if not found:
        return text
    return sa.make_url(found[1] + found[3]).update_query_dict({"host": found[2].split(",")})


def parse(setting: str | sa.URL) -> sa.URL:
    choices = 'use "sqlite:///file.db", "postgresql://user:password@host/database" or "memory://"'
    stray_at = "the store's URL cannot be read: write an @ in its password as %40, and so one in its query"
    if isinstance(setting, str) and re.match(r"(?s)[^/]*//(?!/)([^:/]*:[^@]*@|.*\?\w+=).*@", setting):
        raise ValueError(stray_at)
    try:
        url = sa.make_url(_with_hosts_in_query(setting.strip()) if isinstance(setting, str) else setting)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(f"the store is not a URL or an engine: {choices}") from None
    if "@" in (url.host or ""):
        raise ValueError(stray_at)
    backend = url.get_backend_name().lower()
    url = url.set(drivername="postgresql" if backend == "postgres" else backend)
    if url.drivername not in ("sqlite", "postgresql"):
        raise ValueError(f"a store cannot be kept in {backend}: {choices}")
    if backend == "sqlite" and (url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"):
        raise ValueError(f"SQLite in memory is another database on each connection: {choices}")
    if backend == "sqlite" and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed, found = (".".join(map(str, each)) for each in (_OLDEST_SQLITE, sqlite3.sqlite_version_info))
        raise ValueError(
            f"a store needs SQLite {needed} or later, and this Python has {found}: "
            "upgrade it, or use PostgreSQL"
        )
    return url
