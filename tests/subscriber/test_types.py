import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mypy import api

from tests.support.needs import need

PROGRAM = """
from pydantic import BaseModel

from haspassed import DayHasPassed, Due, Event, MinuteHasPassed, Start, Subscriber, Tick

policies = Subscriber("policies", zone="UTC")

@policies.on(DayHasPassed)
async def right(tick: DayHasPassed, db: object) -> int: return 1

@policies.every(2, DayHasPassed)
def general(tick: Tick) -> None: ...

@policies.on(DayHasPassed)  # wrong
async def wrong_event(tick: MinuteHasPassed) -> None: ...

@policies.schedule("0 9 * * *")  # wrong
def too_narrow(tick: DayHasPassed) -> None: ...

@policies.countdown("expiry")
def expire(due: Due, db: object) -> None: ...

@policies.countdown("batch", batch=9)  # wrong
def not_a_list(due: Due) -> None: ...

class Plan(BaseModel):
    price: int

@policies.countdown("renew", payload_type=Plan, concurrency=5, rate="25/s")
def renew(due: Due[Plan]) -> None:
    print(due.payload.price)
    print(due.payload.prize)  # wrong

@policies.countdown("plain", payload_type=Plan)
def plain(due: Due) -> None:
    print(due.payload.anything)

@policies.countdown("optional", payload_type=Plan | None, batch=9)
def optional(dues: list[Due[Plan | None]]) -> None:
    print(dues[0].payload.price)  # wrong

@policies.countdown("other", payload_type=Plan)  # wrong
def other_payload(due: Due[str]) -> None: ...

@policies.on_event("sold", data=Plan)
def sold(event: Event[Plan]) -> None:
    print(event.data.prize)  # wrong

@policies.on_event("sold", data=Plan)  # wrong
def other_data(event: Event[str]) -> None: ...

@policies.on_event("paid")
def paid(event: Event) -> None:
    print(event.data["id"])

async def use(tick: DayHasPassed) -> None:
    number: int = await right(tick, db=None)
    text: str = await right(tick, db=None)  # wrong
    left: int | None = expire.remaining_sync("k")
    expire.start_sync("k", days=5, payload={"any": "thing"})
    expire.start_sync("k", dayz=5)  # wrong
    await renew.start("k", days=5, payload=Plan(price=1))
    renew.start_sync("k", days=5, payload=Plan(price=1))
    await renew.start("k", days=5, payload="annual")  # wrong
    renew.start_sync("k", days=5, payload="annual")  # wrong
    await plain.update("k", payload=5)  # wrong
    await renew.start_many([Start("k", days=5, payload=Plan(price=1)), Start("j"), "i"])
    await renew.start_many([Start("k", days=5, payload=5)])  # wrong
    await optional.start("k", days=5, payload=5)  # wrong
"""
WRONG = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]


def test_a_users_mypy_catches_a_wrong_event_or_payload():
    output, _, _ = api.run(["--config-file", "", "--strict", "-c", PROGRAM])
    assert [int(number) for number in re.findall(r"<string>:(\d+): error", output)] == WRONG, output


@pytest.mark.long
def test_so_does_pyright(tmp_path):
    pyright = need(
        next(Path(__file__).parents[1].glob("node_modules/.bin/pyright"), None), "pyright, from npm"
    )
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [pyright, "--outputjson", "--pythonpath", sys.executable, "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100).stdout
    lines = {each["range"]["start"]["line"] + 1 for each in json.loads(output)["generalDiagnostics"]}
    assert sorted(lines) == WRONG, output
