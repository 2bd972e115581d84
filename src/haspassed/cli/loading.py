"""Finding a user's subscriber."""

import importlib
import os
import sys
from typing import NamedTuple

import click

from haspassed.names import suggest
from haspassed.subscriber.subscriber import Subscriber


class Project(NamedTuple):
    """What manage.py adds to the command line."""

    subscribers: dict[str, Subscriber]


def current_project() -> Project | None:
    context = click.get_current_context(silent=True)
    return context.find_object(Project) if context else None


def load_subscriber(target: str) -> Subscriber:
    """The subscriber at MODULE:NAME. A fault in the module's own code keeps its traceback."""
    if (project := current_project()) and ":" not in target:
        if (name := target.strip()) not in project.subscribers:
            raise ValueError(
                f"no timers.py has a subscriber named {name!r}: {suggest(name, project.subscribers)}"
            )
        return project.subscribers[name]
    path, colon, attribute = (part.strip() for part in target.rpartition(":"))
    module_name = path.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not (colon and attribute and all(part.isidentifier() for part in module_name.split("."))):
        raise ValueError(f"{target!r} is not MODULE:SUBSCRIBER, such as app.policies:policies")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ValueError(
                f"there is no module {module_name!r} in {os.getcwd()} or on Python's path"
            ) from None
        raise ImportError(f"{module_name} failed while it was imported") from error
    found = {name: value for name, value in vars(module).items() if isinstance(value, Subscriber)}
    if attribute not in found:
        raise ValueError(f"{module_name} has no Subscriber named {attribute!r}: {suggest(attribute, found)}")
    return found[attribute]
