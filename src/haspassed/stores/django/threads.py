"""Django's connections belong to threads, so a call must be made on the one whose transaction it joins."""

import asyncio
from collections.abc import Callable

from asgiref.sync import sync_to_async

from haspassed import forks
from haspassed.stores.store import BLOCKING, Result
from haspassed.threads import CALLER


async def as_the_orm_would(call: Callable[[], Result]) -> Result:
    return call() if BLOCKING.get() else await on_the_callers_thread(call)


def on_the_callers_thread(call: Callable[[], Result]) -> asyncio.Future[Result]:
    forks.notice()
    caller = CALLER.get()
    return caller.run(call) if caller else asyncio.ensure_future(sync_to_async(call)())
