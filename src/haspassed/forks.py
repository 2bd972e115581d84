"""What a child must forget of its parent. uWSGI forks without Python's hooks, so the pid is checked too."""

import os
import sys
import threading
from collections.abc import Callable

_hooks: list[Callable[[], object]] = []
_pid = os.getpid()
_noticing = threading.Lock()


def after_a_fork(hook: Callable[[], object]) -> None:
    _hooks.append(hook)


def notice(**_: object) -> None:
    """Call this before using anything that a hook renews."""
    global _pid
    if _pid != os.getpid():
        with _noticing:
            for hook in _hooks if _pid != os.getpid() else ():
                hook()
            _pid = os.getpid()


def lets_threads_wake() -> bool:
    """uWSGI holds the interpreter's lock as it forks, and between requests unless threads are enabled.

    A thread that wakes by a timer then waits for that lock, which hangs the next child or the exit.
    """
    uwsgi = sys.modules.get("uwsgi")
    if not (uwsgi and hasattr(uwsgi, "worker_id")):
        return True
    return bool(getattr(uwsgi, "has_threads", False) and (uwsgi.worker_id() or uwsgi.mule_id()))


os.register_at_fork(after_in_child=notice)
