"""The decorators for tick and event handlers. Each registers a function and returns it unchanged."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from haspassed.deadlines import Calendar, During, Hours, Roll
from haspassed.events.domain import check_event_type
from haspassed.events.series import Series
from haspassed.events.ticks import MODELS
from haspassed.recurrence import Recurrence, unit_of
from haspassed.subscriber.handlers import Declared, EventHandler, Missed, TickHandler, Timeout
from haspassed.subscriber.keys.retries import Retry
from haspassed.subscriber.ticks.schedules import Schedule

_Given = TypeVar("_Given")
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


class Decorator(Protocol[_Given]):
    def __call__(
        self, function: Callable[Concatenate[_Given, _Rest], _Result], /
    ) -> Callable[Concatenate[_Given, _Rest], _Result]: ...


def for_ticks(
    declared: Declared,
    recurrence: Recurrence,
    every: int,
    missed: Missed,
    timeout: Timeout,
    name: str | None,
    concurrency: int | None,
    retry: Retry | None,
    during: Hours | Calendar | None,
    after: tuple[str, ...],
    calendar: Calendar | None = None,
    roll: Roll = "skip",
) -> Decorator[Any]:
    def declare(function: Callable[..., _Result]) -> Callable[..., _Result]:
        known_as, unit = _name_of(function, name, "position"), unit_of(recurrence)
        if unit is None and known_as in MODELS:
            raise ValueError(f"a schedule named {known_as!r} would pass for that unit: give another name=")
        schedule = Schedule(Series(unit or known_as, recurrence), every, calendar, roll)
        hours = None if during is None else During(during, declared.calendars)
        declared.add(
            TickHandler(
                known_as,
                function,
                timeout,
                concurrency,
                schedule=schedule,
                missed=missed,
                retry=retry,
                during=hours,
                after=after,
            )
        )
        return function

    return declare


def for_events(
    declared: Declared, type: str, data: Any, timeout: Timeout, name: str | None
) -> Decorator[Any]:
    event_type = check_event_type(type)

    def declare(function: Callable[..., _Result]) -> Callable[..., _Result]:
        known_as = _name_of(function, name, "events")
        declared.add(EventHandler(known_as, function, timeout, event_type=event_type, data=data))
        return function

    return declare


def _name_of(function: object, name: str | None, state: str) -> str:
    known_as = getattr(function, "__name__", "<lambda>") if name is None else name
    if known_as == "<lambda>":
        raise TypeError(f"{function!r} has no name to keep its {state} under: give name=")
    return known_as
