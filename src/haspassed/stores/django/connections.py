"""A pool of Django connections for a worker, and making all connections safe across a fork."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Lock
from time import monotonic
from typing import Any
from weakref import WeakSet

from asgiref.sync import SyncToAsync
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import request_started
from django.db import Error, close_old_connections, connections, reset_queries

from haspassed import forks
from haspassed.names import suggest
from haspassed.stores.django.executing import VENDORS, Connection, within
from haspassed.stores.engines import CONNECT_OPTIONS, Surplus
from haspassed.stores.transactions import FIRST_ANSWER

USED: WeakSet[Connection] = WeakSet()
_POOLS: WeakSet["Pool"] = WeakSet()
_PARENTS: list[object] = []  # kept, so that garbage collection cannot close the parent's connections


def vendor_of(alias: str) -> str:
    try:
        if alias not in connections:
            raise ValueError(f"DATABASES has no alias {alias!r}: {suggest(alias, connections)}")
    except ImproperlyConfigured:
        raise ValueError("a django:// store needs Django's settings: use manage.py haspassed") from None
    engine = connections.settings[alias]["ENGINE"]
    try:
        vendor = connections[alias].vendor
    except ImproperlyConfigured as error:
        raise ValueError(
            f"a django:// store needs PostgreSQL or SQLite, and {engine} of {alias!r} did not load: {error}"
        ) from None
    if vendor not in VENDORS:
        raise ValueError(f"a store cannot be kept in {engine}, as {alias!r} is: use PostgreSQL or SQLite")
    return vendor


def pool_of(connection: Connection) -> Any:
    return getattr(connection, "pool", None)


class Pool:
    """Connections that a worker's threads borrow, each for what Django would call a request.

    They are opened and closed by Django's rules, except that one lives for at least `least_age` seconds:
    with the default CONN_MAX_AGE of 0, each key of a backlog would otherwise pay for a connection.
    """

    def __init__(self, alias: str, least_age: float) -> None:
        self._alias = alias
        self._least_age = least_age
        self._closings = 0
        self._surplus = Surplus()
        self.forget()
        _POOLS.add(self)

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        """Borrow a connection, and make it this thread's connection for the alias inside the `with`."""
        forks.notice()
        with self._lock:
            connection = self._idle.pop() if self._idle else self._make()
            closings = self._closings
        usual, connections[self._alias] = connections[self._alias], connection
        try:
            close_old_connections()
            yield connection
        finally:
            try:
                with suppress(Error, TimeoutError):
                    within(FIRST_ANSWER, connection, close_old_connections)
                reset_queries()
            finally:
                connections[self._alias] = usual
                with self._lock:
                    self._idle.append(connection)
                if closings != self._closings:
                    self.close()

    def connect(self, connection: Connection) -> None:
        if connection.connection is None:
            connection.ensure_connection()
            if connection.close_at is not None and not pool_of(connection):
                connection.close_at = max(connection.close_at, monotonic() + self._least_age)

    def close(self, *, only_old: bool = False) -> None:
        """Close the idle connections. Unless `only_old`, borrowed ones are closed when they come back."""
        now = monotonic()
        with self._lock:
            self._closings += not only_old
            for each in self._idle:
                if each.connection and (not only_old or (each.close_at is not None and each.close_at <= now)):
                    with suppress(Error):
                        each.close()

    def trim(self) -> None:
        is_open = [each for each in self._idle if each.connection]
        self.close(only_old=not self._surplus.has_lasted(len(is_open)))

    def forget(self) -> None:
        self._lock = Lock()
        self._idle: list[Connection] = []

    def _make(self) -> Connection:
        connection: Connection = connections.create_connection(self._alias)
        connection.inc_thread_sharing()
        settings = connection.settings_dict
        defaults = {} if pool_of(connection) else CONNECT_OPTIONS[connection.vendor]
        connection.settings_dict = settings | {"AUTOCOMMIT": True, "OPTIONS": defaults | settings["OPTIONS"]}
        USED.add(connection)
        return connection


def _after_fork() -> None:
    """Drop the connections, pools and thread that the parent opened, which a child cannot share."""
    for connection in USED:
        if connection.vendor == "postgresql" and not connection.in_atomic_block:
            _PARENTS.append((connection.connection, connection._connection_pools.pop(connection.alias, None)))
            connection.connection = None
    for pool in _POOLS:
        pool.forget()
    SyncToAsync.single_thread_executor = ThreadPoolExecutor(max_workers=1)


forks.after_a_fork(_after_fork)
# Before Django's own receiver, which would close the parent's connection.
if request_started.disconnect(close_old_connections):
    request_started.connect(forks.notice)
    request_started.connect(close_old_connections)
