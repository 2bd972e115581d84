"""`check`, `retire` and HASPASSED_BROKER_FILE."""

import asyncio
import json
import runpy
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine

from haspassed import Subscriber
from haspassed.environment import broker_url
from tests.subscriber.rig import age_heartbeats, metric
from tests.support.processes import HASPASSED, until

APP = """
from haspassed import Retry, Subscriber

billing = Subscriber("billing", zone="UTC", store={store!r})
fine = billing.countdown("fine")(id)
broken = billing.countdown("broken")(lambda due: 1 / 0)
declined = billing.countdown("declined", retry=Retry(["1d"], on=KeyError))(lambda due: {{}}[1])
lost = billing.countdown("lost", retry=Retry(["1s"], on=KeyError))(lambda due: {{}}[1])
"""


@pytest.fixture
async def app(tmp_path, sqlite_url):
    (tmp_path / "app.py").write_text(APP.format(store=sqlite_url))
    yield (names := runpy.run_path(tmp_path / "app.py"))
    await names["billing"]._access.store.close()


@pytest.fixture
def run(command_line):
    return lambda *words: asyncio.to_thread(command_line, *words)


async def test_check_tells_of_a_dead_worker_and_of_late_failing_and_lost_work(
    app, run, spawn, tmp_path, sqlite_url
):
    async def problems(*flags):
        done = await run("check", "app:billing", "--json", *flags)
        found = json.loads(done.stdout)["problems"]
        assert done.returncode == bool(found)
        return found

    assert await problems() == ["no worker is running"]
    await app["declined"].start("k", at=(now := datetime.now(UTC)))
    worker = spawn(*HASPASSED, "subscribe", "app:billing", "--broker", "local://", cwd=tmp_path)
    await until(lambda: "failed as expected" in worker.log)
    assert (await run("check", "app:billing")).stdout == "billing: all is well\n"
    refused = await run("manage", "app:billing", "retire", "--broker", "local://", "--yes")
    assert (refused.returncode, "stop it first" in refused.stderr) == (2, True)

    await app["broken"].start("b", at=now), await app["lost"].start("l", at=now)
    await until(lambda: "given up" in worker.log)
    wrong = ["'broken' has failing work: 1", "'lost' has work that was given up: 1"]
    assert (await problems(), metric(app["billing"], "workers")) == (wrong, 1)

    worker.kill()
    age_heartbeats(engine := create_engine(sqlite_url), 240)
    engine.dispose()
    await app["fine"].start("f", at=now - timedelta(hours=1))
    gone, late, *rest = await problems()
    assert (gone, late.startswith("'fine' is 1h"), rest) == ("no worker is running", True, wrong)
    assert await problems("--max-lag", "2h") == [gone, *wrong]
    earlier = Subscriber("billing", zone="UTC", store=sqlite_url)
    await earlier.countdown("renamed")(id).start("r", at=now - timedelta(hours=1))
    await earlier._access.store.close()
    assert (await problems())[-1] == "'renamed' has work that is due, and no handler"
    assert "workers: none is running" in (await run("inspect", "app:billing")).stdout


async def test_retire_says_what_is_lost_and_changes_nothing_unasked(app, run):
    await app["fine"].start_many(["a", "b"], days=1)
    await app["billing"].publish("sold")
    asked = await run("manage", "app:billing", "retire", "--broker", "local://")
    assert "would never run: 2 of 'fine', 1 of 'haspassed:outbox'" in asked.stderr
    assert (asked.returncode, len(await app["billing"].pending())) == (2, 2)
    done = await run("manage", "app:billing", "retire", "--broker", "local://", "--yes", "--json")
    assert json.loads(done.stdout)["never_run"] == {"fine": 2, "haspassed:outbox": 1}
    assert await app["billing"].pending() == []


async def test_the_brokers_url_comes_from_a_file_however_it_is_saved(run, tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf\r\n local://?max-catch-up=0s \r\n\r\n")
    monkeypatch.setenv("HASPASSED_BROKER_FILE", str(tmp_path / "secret"))
    with pytest.raises(ValueError, match="max-catch-up of local:// is zero"):
        await Subscriber("billing", zone="UTC", store="memory://").run()
    assert (await run("status")).stderr.startswith("haspassed: local:// runs a subscriber")
    assert "cannot be read" in (await run("status", "--broker", "http://elsewhere")).stderr  # a flag wins


@pytest.mark.parametrize(
    ("content", "variables", "words"),
    [
        (b"", {}, "one line"),
        (b"amqp://me:hunter2@a\namqp://b", {}, "one line"),
        (b"\xffhunter2", {}, "UTF-8"),
        (b"", {"HASPASSED_BROKER_FILE": "absent"}, "No such file"),
        (b"", {"HASPASSED_BROKER_FILE": "amqp://me:hunter2@a"}, "takes the path"),
        (b"local://", {"HASPASSED_BROKER": "local://"}, "both set"),
    ],
)
def test_a_bad_file_is_refused_with_no_password(
    clean_shell, tmp_path, monkeypatch, content, variables, words
):
    (tmp_path / "secret").write_bytes(content)
    for name, value in ({"HASPASSED_BROKER_FILE": "secret"} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=words) as raised:
        broker_url()
    assert "hunter2" not in str(raised.value)
