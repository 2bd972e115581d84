"""The two messages with which a fake clock keeps subscribers in step."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field


class TimeHasReached(BaseModel):
    """A fake clock asks every subscriber to finish its work through an instant, and to answer."""

    model_config = ConfigDict(frozen=True)

    end: AwareDatetime | None = Field(description="The instant. Null asks for an answer and moves no time.")
    retry: bool = Field(default=False, description="Whether failed work is to be tried again at once.")
    simulated: Literal[True] = True
    limit: AwareDatetime | None = Field(
        default=None, description="Start no later work yet, as others have earlier work. Null means `end`."
    )
    all_done_before: dict[str, AwareDatetime] = Field(
        default={}, description="What each subscriber last answered in the field of this name."
    )


class Finished(BaseModel):
    """A subscriber's answer to time-has-reached."""

    model_config = ConfigDict(frozen=True)

    subscriber: str = Field(description="The name for which the fake clock waits.")
    reached: AwareDatetime | None = Field(description="The latest instant heard; null before the first.")
    next_due: AwareDatetime | None = Field(
        default=None,
        description="When its next work after `limit` is due; null when the clock need not stop.",
    )
    worked: bool = Field(default=False, description="Whether it has done work since its last answer.")
    published: bool = Field(default=False, description="Whether that work included sending events.")
    failure: str | None = Field(default=None, description="What failed, if work is still due.")
    all_done_before: AwareDatetime | None = Field(
        default=None, description="Its first unfinished work, for others' `after=`. Null means none is due."
    )
    waiting_from: AwareDatetime | None = Field(
        default=None, description="The instant of its first work that waits for others' `all_done_before`."
    )
