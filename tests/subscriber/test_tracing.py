import subprocess
import sys
import threading
from pathlib import Path

import pytest

from haspassed import DayHasPassed, Retry, Subscriber
from tests.subscriber.rig import event
from tests.support.processes import until

TOMORROW = "2027-03-26T00:00:00Z"


def test_with_the_real_sdks_of_opentelemetry_and_sentry():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("traced.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "11 passed" in done.stdout) == (0, True), done.stdout


def test_a_run_imports_neither():
    program = """if True:
        import sys
        from haspassed import DayHasPassed, Subscriber
        from haspassed.testing import FakeClock
        shop = Subscriber("shop", zone="UTC")
        shop.on(DayHasPassed, name="day")(lambda tick: shop.publish_sync("sold"))
        with FakeClock(shop) as clock:
            clock.advance_sync(days=1)
        print(len(clock.published), {"opentelemetry", "sentry_sdk"} & {*sys.modules})
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 set()\n"


async def test_around_surrounds_each_kind_of_run_on_its_own_thread(subscriber_on, replica, store_url):
    billing, log, local = subscriber_on(store_url, "billing"), [], threading.local()

    @billing.around
    def outer(run):
        local.name = run.name
        yield
        log.append((run.name, run.key, run.id, f"{run.at:%d %H}", run.attempt))

    @billing.around
    def swallow(run):
        try:
            yield
        except KeyError as error:
            log.append(repr(error))

    billing.on(DayHasPassed, name="day")(lambda tick: log.append(local.name))
    billing.on_event("sold", name="book")(lambda event: None)
    await billing.countdown("many", batch=5)(len).start_many(["a", "b"], days=1)
    await billing.countdown("charge")(lambda due: {}[due.key]).start("c1", days=1)
    await (running := await replica(billing)).receive(
        event("sold", at="2027-03-25T14:00:00Z", id="e", subject="s")
    )
    await running.hear(TOMORROW)
    assert log == [
        ("book", "s", "e", "25 14", 1),
        "day",
        ("day", None, f"day/Europe/London/{TOMORROW}", "26 00", 1),
        ("many", None, None, "26 00", 1),
        "KeyError('c1')",
        ("charge", "c1", f"billing/charge/c1/{TOMORROW}", "26 00", 1),
    ]
    assert [(each.key, each.state) for each in await billing.pending()] == [("c1", "failing")]


@pytest.mark.parametrize("yields", [0, 2])
async def test_an_around_that_does_not_yield_once_fails_the_run(subscriber_on, replica, yields):
    billing = subscriber_on("memory://")

    @billing.around
    def wrong(run):
        yield from range(yields)

    @billing.countdown("charge")
    async def charge(due):
        pass

    await charge.start("c1", days=1)
    await (await replica(billing)).hear(TOMORROW)
    assert "generator didn't" in (await charge.get("c1")).error


async def test_around_is_told_of_a_retrys_functions_and_of_a_timeout(subscriber_on, replica):
    billing, log, release = subscriber_on("memory://"), [], threading.Event()

    @billing.around
    def note(run):
        try:
            yield
            log.append(run.part)
        except Exception as error:
            log.append(f"{run.part} {isinstance(error, TimeoutError)}")

    retry = Retry([], on=KeyError, each=id, then=id)
    await billing.countdown("charge", retry=retry)(lambda due: {}[1]).start("a", days=1)
    await (running := await replica(billing)).hear(TOMORROW)
    assert log == ["handler False", "each", "then"]
    await billing.countdown("slow", timeout=0.05)(lambda due: release.wait(10)).start("b", at=TOMORROW)
    await running.wait(0)
    release.set()
    assert await until(lambda: log[3:]) == ["handler True"]


def test_around_takes_only_a_plain_generator():
    async def awaited(run):
        yield

    for function in awaited, print:
        with pytest.raises(TypeError, match="yields once"):
            Subscriber("billing", zone="UTC").around(function)
