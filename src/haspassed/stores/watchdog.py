"""Deadlines for statements. A database behind a proxy can go silent while the connection stays up."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from haspassed import forks
from haspassed.stores.store import Result


class Watchdog:
    """One thread, which cuts the connection of any statement that is past its deadline."""

    _started: bool

    def __init__(self) -> None:
        self._forget()
        forks.after_a_fork(self._forget)

    def within(
        self, seconds: float, connection: sa.Connection, call: Callable[..., Result], *args: Any
    ) -> Result:
        if connection.dialect.name == "sqlite":
            return call(*args)
        driver, deadline = connection.connection.driver_connection, time.monotonic() + seconds
        try:
            return self.until(deadline, driver, call, *args)
        except sa.exc.DBAPIError as error:
            if time.monotonic() < deadline:
                raise
            raise no_answer(seconds) from error

    def until(self, deadline: float, driver: Any, call: Callable[..., Result], *args: Any) -> Result:
        forks.notice()
        with self._lock:
            self._deadlines[driver] = deadline
            if not self._started and forks.lets_threads_wake():
                self._started = True
                threading.Thread(target=self._watch, name="haspassed watchdog", daemon=True).start()
        try:
            return call(*args)
        finally:
            with self._lock:
                self._deadlines.pop(driver, None)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._started = False
        self._deadlines: dict[Any, float] = {}

    def _watch(self) -> None:
        while True:
            time.sleep(0.5)
            with self._lock:
                for driver, deadline in self._deadlines.items():
                    if deadline < time.monotonic():
                        cut(driver)


def no_answer(seconds: float) -> TimeoutError:
    return TimeoutError(
        f"the database did not answer in {seconds:g} s: it is out of reach, or a pooler is full"
    )


def cancel(driver: Any) -> None:
    """Stop a PostgreSQL connection's statement, from any thread."""
    driver.cancel_safe(timeout=2) if hasattr(driver, "cancel_safe") else driver.cancel()


def cut(driver: Any) -> None:
    """Shut a PostgreSQL connection's socket, from any thread. Whoever waits on it gets an error."""
    with suppress(Exception):  # it has closed already
        end = driver if hasattr(driver, "fileno") else driver._transport.get_extra_info("socket")  # asyncpg
        with socket.socket(fileno=os.dup(end.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)


WATCHDOG = Watchdog()
