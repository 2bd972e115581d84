"""Deadlines in and out as local ISO 8601 text."""

import json
from datetime import date, datetime

from haspassed.deadlines import Calendar, Start, following, plan
from haspassed.recurrence import find_zone

LONDON = "Europe/London"
EASTER = frozenset({date(2027, 3, 26), date(2027, 3, 29)})
UK = Calendar("uk", zone=LONDON, hours="09:00-17:00", holidays=EASTER)
CALENDARS = {"uk": UK}


def instant(text, zone=LONDON):
    moment = datetime.fromisoformat(text)
    return int((moment if moment.tzinfo else moment.replace(tzinfo=find_zone(zone).tzinfo)).timestamp())


def local(t, zone=LONDON):
    return f"{datetime.fromtimestamp(t, find_zone(zone).tzinfo):%Y-%m-%d %H:%M}"


def shown(deadline):
    return local(deadline.due, json.loads(deadline.terms)["zone"])


def start(now, calendars=CALENDARS, **terms):
    return plan(Start("key", **terms), instant(now, terms.get("zone", LONDON)), LONDON, calendars)


def firings(deadline, count, calendars=CALENDARS):
    found = []
    while deadline and len(found) < count:
        found.append(shown(deadline))
        deadline = following(deadline, calendars)
    return found
