"""Django in the tests' own process, with an alias for each database that a test asks for."""

import inspect
import os
from contextlib import contextmanager, suppress
from uuid import uuid4

import django
from asgiref.sync import SyncToAsync, async_to_sync
from django.conf import settings
from django.db import Error, connections
from django.test.utils import setup_test_environment
from sqlalchemy import make_url

from haspassed.stores.django.connections import USED
from haspassed.subscriber.handlers import Function
from haspassed.subscriber.worker.calling import HandlerCall

settings.configure(INSTALLED_APPS=["haspassed.django"], LOGGING_CONFIG=None)
django.setup()
setup_test_environment()


def settings_for(url, **more):
    url = make_url(url)
    where = {"NAME": url.database, "USER": url.username or "", "HOST": url.host or "", "PORT": url.port or ""}
    engine = {"sqlite": "sqlite3"}.get(url.drivername, url.drivername)
    return {"ENGINE": f"django.db.backends.{engine}", **where, **more}


@contextmanager
def django_database(url, *, migrated=True, **more):
    """Gives the alias."""
    from haspassed.django.schema import MakeTables

    alias, its = f"db{uuid4().hex[:8]}", settings_for(url, **more)
    its.setdefault("TEST", {"NAME": its["NAME"]})
    connections.settings[alias] = connections.configure_settings({"default": its})["default"]
    try:
        if migrated:
            with connections[alias].schema_editor(atomic=False) as editor:
                MakeTables().database_forwards("haspassed", editor, None, None)
            connections[alias].close()
        yield alias
    finally:
        for connection in [connections[alias], *USED]:
            if connection.alias == alias and connection.connection and not connection.allow_thread_sharing:
                with suppress(Error):
                    connection._close()
        getattr(connections[alias], "close_pool", list)()
        del connections.settings[alias]


def as_any_store(monkeypatch):
    """The suites that all stores share mix async and blocking code, as a Django project may not.

    An async handler goes through async_to_sync, and on to the test's loop.
    """
    declare, call_plainly = Function.__init__, HandlerCall._call_plainly

    def declare_as_plain(function, name, call):
        declare(function, name, call)
        function.is_async = False

    async def finish(awaitable):
        await awaitable

    def call_and_finish(self, loop, call, keywords):
        def plain(argument):
            if inspect.isawaitable(result := call(argument)):
                vars(SyncToAsync.threadlocal).update(main_event_loop=loop, main_event_loop_pid=os.getpid())
                async_to_sync(finish)(result)

        call_plainly(self, loop, plain, keywords)

    monkeypatch.setattr(Function, "__init__", declare_as_plain)
    monkeypatch.setattr(HandlerCall, "_call_plainly", call_and_finish)
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
