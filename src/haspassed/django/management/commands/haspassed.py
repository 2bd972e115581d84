"""manage.py haspassed"""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import click
from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error

from haspassed.cli import haspassed, main
from haspassed.cli.loading import Project
from haspassed.cli.settings import PREFIX
from haspassed.django.discovery import find_subscribers
from haspassed.subscriber.worker.link import describe_trouble


class Command(BaseCommand):
    help = "The haspassed command line, with this project's subscribers and its HASPASSED_ settings."
    requires_system_checks = ("haspassed",)
    _is_a_process = False  # as against a call_command()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """All but the flags that manage.py has already acted on are click's to read, --help included."""
        self._is_a_process = True
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        super().run_from_argv([*argv[:2], "--", *parser.parse_known_args(argv[2:])[1]])

    def handle(self, *args: Any, words: list[str], **options: Any) -> None:
        project = Project(find_subscribers())
        words = _with_subscribers(words[words[:1] == ["--"] :], list(project.subscribers))
        try:
            with (
                _settings_as_variables(),
                redirect_stdout(self.stdout._out),
                redirect_stderr(self.stderr._out),
            ):
                main(words, "manage.py haspassed", project)
        except Error as error:
            raise CommandError(describe_trouble(error)) from None
        except SystemExit as exit:
            if exit.code and self._is_a_process:
                raise
            if exit.code:
                raise CommandError(f"haspassed {words[0]} failed", returncode=int(exit.code)) from None


@contextmanager
def _settings_as_variables() -> Iterator[None]:
    """A flag beats a variable, which beats a setting of the same name."""
    added = [name for name in dir(settings) if name.startswith(PREFIX) and name not in os.environ]
    for name in added:
        if (value := getattr(settings, name)) is not None:
            os.environ[name] = "\n".join(value) if isinstance(value, list | tuple) else str(value)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _with_subscribers(words: list[str], names: list[str]) -> list[str]:
    """A command that takes subscribers, and is given none, gets the project's."""
    command = haspassed.commands.get(words[0]) if words else None
    first = (
        next((each for each in command.params if isinstance(each, click.Argument)), None) if command else None
    )
    if not (command and first and any(word in first.human_readable_name for word in ("SUBSCRIBER", "APP"))):
        return words
    context = click.Context(command, resilient_parsing=True)
    given = command.make_parser(context).parse_args(words[1:])[0].get(first.name or "")
    verbs = {*getattr(command, "commands", ())}
    # With no verb after it, a word that names no subscriber is meant as the verb.
    is_verb = verbs and given not in names and (given in verbs or not (verbs & {*words} or ":" in str(given)))
    if (given and isinstance(given, str | tuple | list) and not is_verb) or {"-h", "--help"} & {*words[1:2]}:
        return words
    if not names:
        raise CommandError("no installed app has a timers.py with a Subscriber")
    if first.nargs == 1 and len(names) > 1:
        raise CommandError(f"name a subscriber after {words[0]!r}: use one of {', '.join(names)}")
    return [words[0], *names, *words[1:]]
