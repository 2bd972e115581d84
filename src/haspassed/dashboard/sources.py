"""A subscriber's store, read so that one which is down or slow holds up neither the page nor the others."""

import asyncio
import os
from collections.abc import Callable

from haspassed.operations import Operator
from haspassed.stores.store import Result, blocking
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.view import View
from haspassed.subscriber.worker.link import describe_trouble
from haspassed.threads import Threads

PATIENCE = 4  # seconds


class Unreadable(Exception):
    """Its text is fit to show."""


class Source:
    def __init__(self, app: str, subscriber: Subscriber) -> None:
        self.app = app
        self.name = subscriber.name
        self.zone = subscriber.zone
        self._store = runtime_of(subscriber).access.store
        self._operator = Operator(subscriber)
        # However many pages are open, the store gets one reader.
        self._thread = Threads("haspassed dashboard", limit=1)

    async def read(self, query: Callable[[View], Result]) -> Result:
        match self._store.place:
            # Connecting would make the file. A URI is no path.
            case (("sqlite", str(path)), *_) if "/file:" not in path and not os.path.exists(path):
                raise Unreadable(f"there is no file {path}: has the subscriber run, and in this folder?")
        reading = self._thread.run(lambda: blocking(self._operator.read)(query))
        try:
            return await asyncio.wait_for(reading, PATIENCE)
        except TimeoutError:
            raise Unreadable(f"the store did not answer in {PATIENCE} s") from None
        except Exception as error:
            raise Unreadable(describe_trouble(error).removeprefix("the store failed: ")) from error

    async def close(self) -> None:
        await self._operator.close()
