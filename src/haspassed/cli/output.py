"""Standard output, for commands that print for as long as somebody reads."""

import os
import sys

import click


class OutputFailed(Exception):
    """As an OSError this would pass for a lost connection, and be tried again."""


class ReaderLeft(Exception):
    """The other end of the pipe has had enough, as `head` does. That is a clean end."""


def stream(line: str | bytes) -> None:
    try:
        click.echo(line)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
        if isinstance(error, BrokenPipeError):
            raise ReaderLeft from None
        raise OutputFailed(f"cannot write to standard output: {error.strerror}") from None
