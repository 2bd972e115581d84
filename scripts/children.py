"""Leaving no process behind."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def exit_on_signals(status: int) -> None:
    """The first signal unwinds every `with`. A second cannot cut that short."""

    def leave(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(status)

    for number in _SIGNALS:
        signal.signal(number, leave)


@contextmanager
def child(command: list[str], environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, env=environment)
    try:
        yield process
    finally:
        try:
            process.wait(1)  # Ctrl-C has reached it too
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
