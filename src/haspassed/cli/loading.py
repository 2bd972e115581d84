"""Finding a user's subscriber."""

import importlib
import os
import sys

from haspassed.names import suggest
from haspassed.subscriber.subscriber import Subscriber


def load_subscriber(target: str) -> Subscriber:
    """The subscriber at MODULE:NAME. A fault in the module's own code keeps its traceback."""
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
