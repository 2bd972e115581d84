"""A policy that is valid for five days, from creation to expiry, with no waiting and no broker."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

from haspassed import DayHasPassed, Due, Subscriber
from haspassed.testing import FakeClock

policies = Subscriber("policies", zone="Europe/London")


def show(instant: datetime, what: str) -> None:
    print(f"{instant.astimezone(ZoneInfo(policies.zone)):%a %d %b %H:%M %Z}  {what}")


@policies.on(DayHasPassed)
async def day(tick: DayHasPassed) -> None:
    show(tick.end, f"a day has passed ({(tick.end - tick.start).total_seconds() / 3600:g} hours)")


@policies.countdown("reminder")
async def remind(due: Due) -> None:
    show(due.at, f"{due.key}: reminder sent, {await expire.remaining(due.key)} days left")


@policies.countdown("expiry")
async def expire(due: Due) -> None:
    show(due.at, f"{due.key}: expired")


async def create(policy: str) -> None:
    await remind.start(policy, days=3)
    await expire.start(policy, days=5)
    show(await policies.now(), f"{policy}: created")


async def main() -> None:
    async with FakeClock(policies, start="2027-03-25T15:00:00Z") as clock:
        await create("policy-1")
        await clock.tick(DayHasPassed, times=5)


if __name__ == "__main__":
    asyncio.run(main())
