"""The one place that reads the host's time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

Now = Callable[[], float]

# Only Linux has the first. On macOS the second counts sleep too.
_SINCE_BOOT: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

_booted: float | None = None


def now() -> float:
    """Seconds since the Unix epoch, as the host believes."""
    booted = _booted
    return time.time() if booted is None else booted + since_boot()


def since_boot() -> float:
    """Seconds that setting the host's time does not move. They go on while the host is suspended."""
    return time.clock_gettime(_SINCE_BOOT)


def boot_id() -> str:
    """New each time that the host starts, and shared by its containers. Only Linux has one."""
    return _BOOT_ID.read_text("ascii").strip() if _BOOT_ID.exists() else ""


@contextmanager
def unpatched() -> Iterator[None]:
    """While a test patches `time.time`, `now` goes on from here by a clock that is left alone."""
    global _booted
    before, _booted = _booted, now() - since_boot()
    try:
        yield
    finally:
        _booted = before
