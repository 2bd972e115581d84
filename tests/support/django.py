"""Django in the tests' own process, with an alias for each database that a test asks for."""

from contextlib import contextmanager, suppress
from uuid import uuid4

import django
from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import Error, connections
from django.test.utils import setup_test_environment
from sqlalchemy import make_url

from haspassed.stores.django.connections import USED
from haspassed.subscriber.handlers import Function

settings.configure(INSTALLED_APPS=["haspassed.django"], LOGGING_CONFIG=None)
django.setup()
setup_test_environment()


def settings_for(url, **more):
    url = make_url(url)
    where = {"NAME": url.database, "USER": url.username or "", "HOST": url.host or "", "PORT": url.port or ""}
    return {"ENGINE": f"django.db.backends.{url.drivername}", **where, **more}


@contextmanager
def django_database(url, *, migrated=True, **more):
    """Gives the alias."""
    from haspassed.django.schema import MakeTables

    alias, its = f"db{uuid4().hex[:8]}", settings_for(url, **more)
    its.setdefault("TEST", {"NAME": its["NAME"]})
    connections.settings[alias] = connections.configure_settings({"default": its})["default"]
    try:
        if migrated:
            with connections[alias].schema_editor() as editor:
                MakeTables().database_forwards("haspassed", editor, None, None)
            connections[alias].close()
        yield alias
    finally:
        for connection in [connections[alias], *USED]:
            if connection.alias == alias and connection.connection:
                with suppress(Error):
                    connection._close()
        getattr(connections[alias], "close_pool", list)()
        del connections.settings[alias]


def as_any_store(monkeypatch):
    """The suites that all stores share mix async and blocking code, as a Django project may not."""
    declare = Function.__init__

    def declare_plainly(function, name, call):
        declare(function, name, call)
        if function.is_async:
            function.is_async, function.call = False, lambda argument: async_to_sync(call)(argument)

    monkeypatch.setattr(Function, "__init__", declare_plainly)
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
