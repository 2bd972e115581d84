"""These names, arguments and flags are kept for good. A release may add to them, and never take away."""

import inspect
import subprocess
import sys

import haspassed
import haspassed.testing
import pytest_haspassed
from haspassed.cli import haspassed as command_line

UNITS = ["Second", "Minute", "Hour", "Day", "Week", "Month", "Quarter", "Year"]
TICK = "* zone missed timeout name concurrency retry during after"
AMOUNTS = "minutes hours days weeks months years business_days working_hours working_minutes"
START = f"* {AMOUNTS} at schedule time since whole repeat times until zone calendar roll payload group"
TERMS = f"{START} replace db"
ELAPSED = "duration * weeks days hours minutes seconds"

# A member with no arguments given here is a property; "+" marks one that has a _sync twin.
MEMBERS = {
    haspassed.Recurrence: {
        "parse": "text * zone dialect",
        "every": "period * zone",
        "next_after": "t",
        "latest_at_or_before": "t",
        "count_between": "a b",
        "iter_after": "t",
        "matches": "t",
        "canonical": None,
        "zone": None,
        "fields": None,
    },
    haspassed.Subscriber: {
        "__init__": "name * zone store simulated table_prefix grace kept_runs history in_step",
        "name": None,
        "zone": None,
        "on": f"event {TICK}",
        "every": f"n event {TICK}",
        "schedule": f"declaration {TICK} dialect calendar roll",
        "countdown": "name * zone timeout batch concurrency retry missed payload_type rate during after",
        "calendar": "name * zone weekend hours holidays",
        "set_calendar+": "name * zone weekend hours holidays db",
        "pending+": "* countdown group state before limit after db",
        "cancel+": "* group db",
        "erase+": "* key group db",
        "history+": "* name key group since until limit after",
        "upcoming+": "within * name key group limit",
        "counter": "name * zone",
        "on_event": "type * data timeout name",
        "publish+": "type data * subject db",
        "now+": "* actual",
        "run+": "broker * exchange",
        "lifespan": "broker * exchange",
        "metrics": "",
        "around": "function",
    },
    haspassed.Countdown: {
        "start+": f"key {TERMS}",
        "start_many+": f"keys {TERMS}",
        "extend+": f"key * {AMOUNTS} calendar db",
        **dict.fromkeys(["get+", "pause+", "resume+", "fire+", "skip+"], "key * db"),
        "update+": f"key * payload group zone time repeat times until {AMOUNTS} db",
        "remaining+": "key event * db",
        "cancel+": "key * group db",
    },
    haspassed.Counter: {
        "start+": "key * group replace db",
        "start_many+": "keys * group replace db",
        "count+": "key event * db",
        "cancel+": "key * group db",
    },
    haspassed.testing.FakeClock: {
        "__init__": "subscribers * start store broker exchange wait_for zone units settle faults timeout "
        "patch_time only",
        "now": None,
        "store": None,
        "failures": None,
        "published": None,
        "history": None,
        "tick+": "event times * zone",
        "advance+": "duration * years months weeks days hours minutes seconds zone",
        "advance_to+": "instant",
        "outage+": f"{ELAPSED} only",
        "replay+": "path",
    },
}

FLAGS = {
    "run": "broker exchange zone units series http max-catch-up accept-leap-after print log-level log-format",
    "tail": "broker exchange",
    "preview": "zone after count json dialect",
    "subscribe": "broker exchange simulated http log-level log-format",
    "advance": "broker exchange wait-for timeout start units zone to speed drop json",
    "simulate": "broker exchange start speed wait-for units zone http log-level log-format",
    "reset": "broker exchange yes",
    "replay": "broker exchange wait-for timeout",
    "status": "broker exchange json",
    "rewind": "broker exchange",
    "dashboard": "http broker exchange allow-host show-payloads",
    "inspect": "key runs retry skip yes json",
    "check": "max-lag json",
    "manage retire": "broker exchange yes json",
    "manage upcoming": "within key group limit json",
    "manage runs": "key since json",
    "manage pause": "json",
    "manage resume": "skip-missed yes json",
    "manage trigger": "key json",
    "manage rerun": "from to yes json",
    "manage rename": "json",
    "manage recount": "json",
    "manage forget": "yes json",
    "manage sql": "",
    "manage migrate": "json",
    "manage copy": "simulated undo json",
}


def arguments(function):
    if isinstance(function, property):
        return None
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    positional = [each.name for each in parameters if each.name not in keywords]
    return " ".join([*positional, *(["*", *keywords] if keywords else [])])


def test_exports():
    others = ["Countdown", "Counter", "Due", "Recurrence", "RecurrenceError", "Retry", "Subscriber", "Tick"]
    others += ["Calendar", "Event", "Later", "Pending", "Start"]
    assert sorted(haspassed.__all__) == sorted([*others, *(f"{unit}HasPassed" for unit in UNITS)])
    assert haspassed.testing.__all__ == [
        "FakeClock",
        "Faults",
        "HandlerFailed",
        "NoBroker",
        "OutcomeChanged",
        "awkward_starts",
        "rabbitmq_broker",
        "rehearse",
        "rehearse_sync",
    ]
    assert {"fake_clock", "haspassed_broker", "haspassed_exchange"} <= set(vars(pytest_haspassed))


def test_members_and_their_arguments():
    for owner, members in MEMBERS.items():
        pinned = {name.rstrip("+"): text for name, text in members.items()}
        pinned |= {f"{name[:-1]}_sync": text for name, text in members.items() if name.endswith("+")}
        public = [name for name in dir(owner) if not name.startswith("_") or name in pinned]
        assert {name: arguments(getattr(owner, name)) for name in public} == pinned


def test_values():
    assert " ".join(haspassed.Tick.model_fields) == "series zone start end date sequence simulated next_end"
    assert arguments(haspassed.Due) == "id key at payload attempt error idempotency_key number next_at group"
    assert arguments(haspassed.Event) == "id type source time data subject"
    assert arguments(haspassed.Start) == f"key {START}"
    assert arguments(haspassed.Pending) == "countdown key at payload group attempts error state"
    assert arguments(haspassed.Retry) == "after * on then each"
    assert arguments(haspassed.Later) == f"{ELAPSED} at"
    assert arguments(haspassed.testing.Faults) == "* seed double drop reorder"
    assert arguments(haspassed.testing.rabbitmq_broker) == "url"
    assert arguments(haspassed.testing.awkward_starts) == "zone year"
    for each in haspassed.testing.rehearse, haspassed.testing.rehearse_sync:
        assert arguments(each) == "story subscribers options * start runs seed"


def test_flags():
    commands = dict(command_line.commands)
    commands |= {f"manage {name}": verb for name, verb in commands.pop("manage").commands.items()}
    found = {
        name: {flag[2:] for option in command.params for flag in option.opts if flag.startswith("--")}
        for name, command in commands.items()
    }
    assert found == {name: {*flags.split(), "config"} for name, flags in FLAGS.items()}


def test_importing_loads_no_server_and_no_database():
    heavy = {"aiohttp", "aio_pika", "sqlalchemy", "prometheus_client", "dateutil", "testcontainers"}
    heavy |= {"icalendar", "django"}
    program = f"import sys, haspassed, haspassed.testing; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
