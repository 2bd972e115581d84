"""The one place that reads the host's time."""

import time
from collections.abc import Callable

Now = Callable[[], float]


def now() -> float:
    """Seconds since the Unix epoch, as the host believes."""
    return time.time()
