"""The Transaction methods in SQL, shared by SQLAlchemy and Django, on PostgreSQL and SQLite."""

from haspassed.stores.sql.base import Answer, Execute
from haspassed.stores.sql.calendars import Calendars
from haspassed.stores.sql.erasing import Erasing
from haspassed.stores.sql.events import Events
from haspassed.stores.sql.history import History
from haspassed.stores.sql.steps import Steps
from haspassed.stores.sql.subscribers import Subscribers

__all__ = ["Answer", "Execute", "SqlTransaction"]


class SqlTransaction(Calendars, Subscribers, Steps, History, Events, Erasing):
    """`Transaction` in store.py documents each method."""
