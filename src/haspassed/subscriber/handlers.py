"""Handlers as they are declared."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from haspassed.events.series import Series
from haspassed.names import check_text
from haspassed.stores.records import Position

Missed = Literal["all", "latest"]
Timeout = float | timedelta | None

LARGEST_EVERY = 1_000_000
LARGEST_BATCH = 10_000


class Handler:
    """A user's function, and how to call it."""

    def __init__(self, name: str, function: Callable[..., Any], timeout: Timeout) -> None:
        self.name = name
        self.function = function
        self.timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ValueError(f"timeout {timeout!r} of {name!r} must be seconds or a timedelta, above zero")
        called = (function, type(function).__call__)
        if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in called):
            raise TypeError(f"handler {name!r} is a generator, whose body would never run: remove its yield")
        self.is_async = any(map(inspect.iscoroutinefunction, called))
        signature = inspect.signature(function)
        self.takes_db = "db" in signature.parameters
        try:
            signature.bind(None, **({"db": None} if self.takes_db else {}))
        except TypeError:
            raise TypeError(f"handler {name!r} must take its event and, if it wants one, `db`") from None


class TickHandler(Handler):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        timeout: Timeout,
        series: Series,
        every: int,
        missed: Missed,
    ) -> None:
        super().__init__(name, function, timeout)
        if missed not in ("all", "latest"):
            raise ValueError(f'missed={missed!r} of {name!r} must be "all" or "latest"')
        self.series = series
        self.every = check_count("every", every, LARGEST_EVERY)
        self.only_latest = missed == "latest"

    def position_at(self, instant: int) -> Position:
        return Position(instant, self.series.zone.offset(instant))


class CountdownHandler(Handler):
    def __init__(self, name: str, function: Callable[..., Any], timeout: Timeout, batch: int | None) -> None:
        super().__init__(name, function, timeout)
        self.batch = None if batch is None else check_count("batch", batch, LARGEST_BATCH)


@dataclass
class Declared:
    """All that one subscriber has declared, in the order in which it runs at one instant."""

    subscriber: str
    ticks: list[TickHandler] = field(default_factory=list)
    countdowns: list[CountdownHandler] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)
    version: int = 0  # so that a running subscriber notices what is declared later

    @property
    def handlers(self) -> list[Handler]:
        return [*self.ticks, *self.countdowns]

    @property
    def names(self) -> list[str]:
        return [*(handler.name for handler in self.handlers), *self.counters]

    def add(self, item: TickHandler | CountdownHandler | str) -> None:
        name = check_text("a name", item if isinstance(item, str) else item.name)
        if name in self.names:
            raise ValueError(
                f"subscriber {self.subscriber!r} already has something named {name!r}: "
                "state is kept by name, so give this one another with name="
            )
        self.version += 1
        if isinstance(item, str):
            self.counters.append(item)
        elif isinstance(item, CountdownHandler):
            self.countdowns.append(item)
        else:
            self.ticks = sorted([*self.ticks, item], key=lambda handler: handler.series.rank)


def check_count(what: str, value: int, largest: int | None = None) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if value < 1 or (largest and value > largest):
        raise ValueError(f"{what} is {value}, and must be {f'1 to {largest}' if largest else '1 or more'}")
    return value
