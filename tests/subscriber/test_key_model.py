"""Random sequences of calls on keys of every unit, beside a simple model."""

from collections import defaultdict
from datetime import datetime, time, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from tests.subscriber.key_model import DATES, HOLIDAYS, MINUTE, SCHEDULE, Key

ZONE = ZoneInfo("Asia/Kolkata")  # whose hours are not UTC's
AMOUNTS = {
    "minutes": (2000, 9000),
    "hours": (30, 200),
    "days": (1, 20),
    "weeks": (1, 3),
    "months": (1, 2),
    "years": (1, 1),
    "business_days": (1, 9),
    "working_hours": (5, 40),
    "working_minutes": (300, 2000),
    "at": (2000, 9000),
    "schedule": (1, 1),
}
VERBS = {
    "start": 2,
    "cancel": 1,
    "extend": 4,
    "pause": 3,
    "resume": 4,
    "fire": 1,
    "skip": 1,
    "update": 4,
    "wait": 5,
}


def local(instant):
    return instant.astimezone(ZONE).replace(tzinfo=None)


class Trial:
    def __init__(self, billing, random):
        self.random, self.now = random, datetime(2027, 3, 25, 20, 30)
        self.calendar = self.random.choice(["stored", "declared"])
        billing.calendar("declared", hours="09:00-17:00", holidays=HOLIDAYS)
        self.fired, self.expected, self.calls = defaultdict(list), defaultdict(list), defaultdict(list)
        self.countdown = billing.countdown("due")(
            lambda due: self.fired[due.key].append((local(due.at), due.number))
        )
        self.keys = {}

    def amount(self, unit):
        count = self.random.randint(*AMOUNTS[unit])
        return count, {unit: count} | ({"calendar": self.calendar} if "_" in unit else {})

    async def start(self, key):
        unit = self.random.choice(list(AMOUNTS))
        (count, terms), repeat = self.amount(unit), self.random.choice([None, self.amount(unit)[0]])
        time_of_day = self.random.choice([time(0), time(10), time(18, 45)])
        terms |= {"repeat": repeat} | ({"time": time_of_day} if unit in DATES else {})
        if unit == "at":
            terms = {
                "at": (self.now + count * MINUTE).replace(tzinfo=ZONE),
                "repeat": repeat and repeat * MINUTE,
            }
        if unit == "schedule":
            terms = {"schedule": SCHEDULE}
        old, new = self.keys.get(key), Key.start(self.now, unit, count, repeat, time_of_day)
        new.times = terms["times"] = new.repeat and self.random.choice([None, 2, 4])
        if not (old and old.unit == unit == "schedule" and (old.times, old.until) == (new.times, None)):
            self.keys[key] = new
        await self.countdown.start(key, **terms)
        return terms

    async def update(self, key, model):
        unit, changes = model.unit, [{"payload": 1}]
        if unit != "schedule":
            changes.append({"repeat": self.random.choice([None, self.amount(unit)[0]])})
        if model.repeat:
            changes += [{"times": self.random.choice([None, 3, 6])}, {"until": self.now + timedelta(days=20)}]
        if unit in DATES and model.due.date() > (model.paused or self.now).date():
            changes.append({"time": time(11, 15)})
        if unit not in ("at", "schedule") and model.number == 1 and not model.is_extended:
            changes.append({"amount": model.count + 1})
        model.update(**(change := self.random.choice(changes)))
        [(name, value)] = change.items()
        value = value * MINUTE if value and (name, unit) == ("repeat", "at") else value
        terms = {unit if name == "amount" else name: value.replace(tzinfo=ZONE) if name == "until" else value}
        await self.countdown.update(key, **terms)
        return terms

    async def change(self, verb, key):
        model, terms = self.keys.get(key), {}
        if verb == "update":
            return model and await self.update(key, model)
        if verb == "extend":
            count, terms = self.amount(unit := self.random.choice(list(AMOUNTS)[:-2]))
            if model and model.until:
                return "nothing"
        answer = await getattr(self.countdown, verb)(key, **terms)
        if model is None:
            assert not answer
        elif verb == "extend":
            model.extend(unit, count)
        elif verb in ("pause", "resume"):
            getattr(model, verb)(self.now)
        elif verb == "cancel":
            model.due = None
        else:
            self.expected[key] += [(model.due, model.number)] * (verb == "fire")
            model.go_on()
        return terms

    async def compare(self, running, keys):
        await running.hear(self.now.replace(tzinfo=ZONE).isoformat())
        for key in keys:
            model = self.keys.get(key)
            while model and model.due and not model.paused and model.due <= self.now:
                self.expected[key].append((model.due, model.number))
                model.go_on()
            if model and not model.due:
                model = self.keys.pop(key) and None
            found, story = await self.countdown.get(key), "\n".join(self.calls[key])
            assert self.fired[key] == self.expected[key], story
            assert (found and (local(found.at), found.state == "paused")) == (
                model and (model.due, bool(model.paused))
            ), story


async def run_trial(subscriber, replica, seed, steps):
    trial = Trial(subscriber, random := Random(seed))
    await subscriber.set_calendar("stored", hours="09:00-17:00", holidays=HOLIDAYS)
    running, keys = await replica(subscriber), ["a", "b", "c"]
    for _ in range(steps):
        [verb], key = random.choices(list(VERBS), VERBS.values()), random.choice(keys)
        if verb == "wait":
            trial.now += timedelta(minutes=random.randint(1, random.choice([90, 1500, 6000])))
        else:
            verb = "start" if key not in trial.keys and random.random() < 0.8 else verb
            terms = await (trial.start(key) if verb == "start" else trial.change(verb, key))
            trial.calls[key].append(f"{trial.now:%a %F %R} {verb} {terms}")
        await trial.compare(running, keys if verb == "wait" else [key])
    assert sum(map(len, trial.fired.values())) > steps / 30


async def test_every_store_does_as_the_model(subscriber_on, replica, store_url):
    await run_trial(subscriber_on(store_url, zone=ZONE), replica, store_url[:6], 200)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
async def test_so_do_long_sequences(subscriber_on, replica, seed):
    await run_trial(subscriber_on("memory://", zone=ZONE), replica, seed, 3000)
