"""An event loop in a thread, for the fake clock's blocking calls."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from haspassed.threads import Caller

_Result = TypeVar("_Result")


class Portal:
    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._caller = Caller()
        self._thread = threading.Thread(target=self._serve, name="haspassed fake clock", daemon=True)
        self._thread.start()

    def call(self, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
        return self._caller.wait(coroutine, self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        with self._runner:
            self._loop.run_forever()
