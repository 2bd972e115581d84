import re

from mypy import api

PROGRAM = """
from haspassed import DayHasPassed, Due, MinuteHasPassed, Subscriber, Tick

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

async def use(tick: DayHasPassed) -> None:
    number: int = await right(tick, db=None)
    text: str = await right(tick, db=None)  # wrong
    left: int | None = expire.remaining_sync("k")
    expire.start_sync("k", days=5)
    expire.start_sync("k", dayz=5)  # wrong
"""


def test_a_users_mypy_catches_a_handler_of_the_wrong_event():
    output, _, _ = api.run(["--config-file", "", "--strict", "-c", PROGRAM])
    marked = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(number) for number in re.findall(r"<string>:(\d+): error", output)] == marked, output
