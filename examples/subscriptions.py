"""A subscription business and a year of its life, for `make dashboard`."""

import random
from collections import Counter

from haspassed import DayHasPassed, Event, MonthHasPassed, Retry, Subscriber, Tick

billing = Subscriber("billing", zone="Europe/London", history="400d", kept_runs=2000)
accounts = Subscriber("accounts", zone="Europe/London", history="400d", kept_runs=2000)
office = billing.calendar("office", weekend=["sat", "sun"])

BAD_CARDS = {"customer-25": "card expired", "customer-37": "insufficient funds"}
chance = random.Random(7)
done = Counter()


class Declined(Exception):
    pass


@billing.on(MonthHasPassed)
async def close_the_month(tick: MonthHasPassed) -> None:
    done["months"] += 1


@billing.schedule("0 9 * * *", calendar=office)
async def reconcile(tick: Tick) -> None:
    done["reconciliations"] += 1


@billing.countdown("charge", retry=Retry(after=["1d", "3d", "7d"], on=Declined))
async def charge(due) -> None:
    if due.key in BAD_CARDS and done["months"] >= 12:
        raise Declined(f"the bank declined the charge: {BAD_CARDS[due.key]}")
    done["charges"] += 1


@billing.on_event("trial-ended")
async def start_billing(event: Event) -> None:
    await charge.start(event.data["id"], months=1, repeat=1, time="10:00", group=event.data["team"])


@accounts.on(DayHasPassed)
async def sign_up(tick: DayHasPassed) -> None:
    for _ in range(chance.choice([0, 0, 1, 1, 2, 4]) if tick.date.weekday() < 5 else 0):
        done["customers"] += 1
        key, team = f"customer-{done['customers']}", f"team-{chance.randrange(40)}"
        await remind.start(key, days=11, time="09:00", group=team)
        await end_trial.start(key, days=14, group=team, payload={"team": team})


@accounts.countdown("trial-reminder")
async def remind(due) -> None:
    done["reminders"] += 1


@accounts.countdown("trial-end")
async def end_trial(due) -> None:
    await accounts.publish("trial-ended", {"id": due.key, "team": due.payload["team"]})
