"""Finding a project's subscribers."""

from importlib import import_module

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import module_has_submodule

from haspassed.subscriber.subscriber import Subscriber


def find_subscribers() -> dict[str, Subscriber]:
    """By name: those that an installed app's timers.py makes or imports."""
    found: dict[str, Subscriber] = {}
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "timers"):
            for each in list(vars(import_module(f"{app.name}.timers")).values()):
                # Not isinstance, which would evaluate a lazy object such as the settings.
                if issubclass(type(each), Subscriber) and found.setdefault(each.name, each) is not each:
                    raise ImproperlyConfigured(
                        f"{app.name}.timers has a second Subscriber named {each.name!r}, and the two would "
                        "share their state: import the first, or choose another name"
                    )
    return found
