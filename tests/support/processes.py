"""Real processes, and waiting for what they do."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import tempfile
import time

HASPASSED = [sys.executable, "-m", "haspassed"]


def clean_environment(**extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HASPASSED_")}
    return inherited | {name: str(value) for name, value in extra.items()}


def haspassed(*arguments, env=None, cwd=None):
    """Run the command to its end."""
    command = [*HASPASSED, *map(str, arguments)]
    environment = clean_environment(**env or {})
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=90)


class Process:
    """A process in the background, killed when its `with` ends."""

    def __init__(self, *command, env=None, cwd=None):
        self._files = [tempfile.TemporaryFile("a+") for _ in range(2)]  # noqa: SIM115
        self.popen = subprocess.Popen(
            list(map(str, command)),
            env=clean_environment(**env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for file in self._files:
            file.close()

    @property
    def output(self):
        return self._read(0)

    @property
    def log(self):
        return self._read(1)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    def terminate(self):
        """SIGTERM, and the exit status."""
        self.popen.terminate()
        return self.popen.wait(20)

    def _read(self, which):
        descriptor = self._files[which].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


async def until(condition, seconds=30):
    """Wait for a condition, plain or async, and give its value."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"not within {seconds} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)
