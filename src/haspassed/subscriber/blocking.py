"""The one wrapper that makes every blocking twin."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from haspassed.stores.interface import BLOCKING

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def blocking(
    call: Callable[_Arguments, Coroutine[Any, Any, _Result]],
) -> Callable[_Arguments, _Result]:
    """For a call that awaits nothing but a store. It needs no event loop, and no other thread."""

    @functools.wraps(call)
    def twin(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        coroutine = call(*args, **kwargs)
        token = BLOCKING.set(True)
        try:
            coroutine.send(None)
        except StopIteration as finished:
            result: _Result = finished.value
            return result
        finally:
            coroutine.close()
            BLOCKING.reset(token)
        raise RuntimeError(f"{call.__name__} suspended in a blocking call")

    return twin
