"""The tick models."""

import datetime as dt
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from haspassed.recurrence import format_instant, to_seconds


class Tick(BaseModel):
    """One period of a series has ended."""

    model_config = ConfigDict(frozen=True)

    series: str = Field(description="A unit, or the name given to a recurrence.")
    zone: str = Field(description="The IANA zone whose wall clock the series follows.")
    start: AwareDatetime = Field(description="When the period began: the previous tick's end.")
    end: AwareDatetime = Field(description="When the period ended. Time has reached this instant.")
    date: dt.date = Field(description="The local date on which the period began.")
    sequence: int = Field(description="How many of the series' boundaries lie in (1970-01-01T00:00Z, end].")
    simulated: bool = Field(default=False, description="True when a fake clock sent it.")
    next_end: AwareDatetime | None = Field(
        default=None, description="The `end` of the series' next tick. Null if it has no more."
    )

    @property
    def id(self) -> str:
        """The same for this tick wherever and however often it is made: an idempotency key."""
        prefix = "simulated/" if self.simulated else ""
        return f"{prefix}{self.series}/{self.zone}/{format_instant(to_seconds(self.end))}"


class SecondHasPassed(Tick):
    """A second has ended."""

    series: Literal["second"] = "second"


class MinuteHasPassed(Tick):
    """A minute on the zone's wall clock has ended."""

    series: Literal["minute"] = "minute"


class HourHasPassed(Tick):
    """An hour on the zone's wall clock has ended."""

    series: Literal["hour"] = "hour"


class DayHasPassed(Tick):
    """A local day has ended. It may have lasted 23 or 25 hours."""

    series: Literal["day"] = "day"


class WeekHasPassed(Tick):
    """A local week, Monday to Sunday, has ended."""

    series: Literal["week"] = "week"


class MonthHasPassed(Tick):
    """A local calendar month has ended."""

    series: Literal["month"] = "month"


class QuarterHasPassed(Tick):
    """A local calendar quarter has ended."""

    series: Literal["quarter"] = "quarter"


class YearHasPassed(Tick):
    """A local calendar year has ended."""

    series: Literal["year"] = "year"


MODELS: dict[str, type[Tick]] = {
    model.model_fields["series"].default: model for model in Tick.__subclasses__()
}


def unit_of_event(event: type[Tick]) -> str:
    for unit, model in MODELS.items():
        if event is model:
            return unit
    raise TypeError(f"{event!r} is not the event of a unit: give a class such as DayHasPassed")
