"""Making `datetime.now()` and `time.time()` follow a fake clock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from haspassed import host


@contextmanager
def patched_time(start: int) -> Iterator[Callable[[int], None]]:
    """Freeze Python's time at `start`, and yield a function that moves it."""
    try:
        import time_machine
    except ImportError:
        raise ValueError(
            "patch_time=True needs time-machine: install haspassed's `patch-time` extra"
        ) from None
    with host.unpatched(), time_machine.travel(start, tick=False) as traveller:
        yield traveller.move_to
