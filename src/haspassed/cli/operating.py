"""What the commands that work on a subscriber's store share."""

import asyncio
import getpass
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import click

from haspassed.cli.logs import start_logging
from haspassed.masking import printable
from haspassed.operations import Operator
from haspassed.subscriber.subscriber import Subscriber
from haspassed.subscriber.worker.link import describe_trouble


@contextmanager
def operating(subscriber: Subscriber) -> Iterator[tuple[Operator, asyncio.Runner]]:
    """One loop serves all calls, for an async engine's sake. Between them Ctrl-C works as in plain code."""
    from sqlalchemy.exc import DBAPIError

    start_logging()
    operator = Operator(subscriber, _user())
    with asyncio.Runner() as loop:
        try:
            yield operator, loop
        except DBAPIError as error:
            raise ConnectionError(describe_trouble(error)) from None
        finally:
            loop.run(operator.close())


def _user() -> str:
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"


def note(text: str) -> None:
    click.echo(f"haspassed: {printable(text)}", err=True)


def confirm(plan: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise ValueError(
            f"{plan}. Nothing was changed: there is no terminal to ask on, so give --yes to do it"
        )
    if not click.confirm(printable(f"{plan[0].upper()}{plan[1:]}. Go on?"), err=True):
        raise click.ClickException("nothing was changed")


class Meter:
    """Progress on standard error: one line that changes on a terminal, and elsewhere a line now and then."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._on_a_terminal = sys.stderr.isatty()
        self._done = 0
        self._line = self._shown = ""
        self._next = 0.0

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._line != self._shown:
            self._show()
        if self._shown and self._on_a_terminal:
            click.echo(err=True)

    def add(self, count: int) -> None:
        self.set(self._done + count)

    def set(self, done: int, total: int | None = None) -> None:
        self._done = done
        self._line = f"{done:,}{'' if total is None else f' of {total:,}'} {self._what}"
        if monotonic() >= self._next:
            self._show()

    def _show(self) -> None:
        self._shown, self._next = self._line, monotonic() + (0.1 if self._on_a_terminal else 2)
        click.echo(
            f"\r{self._line}" if self._on_a_terminal else self._line, nl=not self._on_a_terminal, err=True
        )
