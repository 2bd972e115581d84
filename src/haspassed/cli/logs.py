"""Logs on standard error, as readable lines or as JSON."""

import json
import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import cast

import click

from haspassed.cli.loading import current_project
from haspassed.cli.options import Command
from haspassed.masking import masked, printable, without_passwords

_OF_EVERY_RECORD = {
    *vars(logging.LogRecord("", 0, "", 0, "", (), None)),
    "message",
    "asctime",
    "haspassed_run",
}


class _Word(click.Choice[str]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).strip().lower()


def log_options(command: Command) -> Command:
    def option(name: str, words: list[str], default: str) -> Callable[[Command], Command]:
        return click.option(name, type=_Word(words), default=default, show_default=True)

    level = option("--log-level", ["debug", "info", "warning", "error"], "info")
    return level(option("--log-format", ["text", "json"], "text")(command))


def start_logging(level: str = "warning", form: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=form == "json"))
    # A Django project's own handlers stay.
    logging.basicConfig(level=level.upper(), handlers=[handler], force=not current_project())
    # They repeat, with tracebacks, what the reconnecting loop says in one line.
    for library in "aiormq", "aio_pika":
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of each write to a socket that has closed


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        message = without_passwords(record.getMessage())
        run = getattr(record, "haspassed_run", "")
        error = without_passwords(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            line = {"time": moment, "level": record.levelname.lower(), "logger": record.name}
            extras = {"message": message, "run": run, "error": error}
            line |= {key: value for key, value in extras.items() if value}
            own = {key: each for key, each in vars(record).items() if key not in {*_OF_EVERY_RECORD, *line}}
            return json.dumps(line | cast(dict[str, object], masked(own, _plain, 6)))
        text = printable(f"{moment} {record.levelname:<7} {f'[{run}] ' if run else ''}{message}")
        return "\n  ".join([text, *map(printable, error.splitlines())])


def _plain(value: object) -> object:
    """A value of `extra=`, as any reader of JSON takes it."""
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    try:
        return without_passwords(str(value))
    except Exception:  # of the application's __str__
        return type(value).__qualname__
