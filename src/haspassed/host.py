"""The one place that reads the host's time."""

import time
from collections.abc import Callable

Now = Callable[[], float]

# Only Linux has the first. On macOS the second counts sleep too.
_SINCE_BOOT: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """Seconds since the Unix epoch, as the host believes."""
    return time.time()


def since_boot() -> float:
    """Seconds that setting the host's time does not move. They go on while the host is suspended."""
    return time.clock_gettime(_SINCE_BOOT)
