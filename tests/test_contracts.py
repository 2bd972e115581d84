import asyncio
import json
import re
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import aio_pika
import jsonschema
import pytest
import yaml
from cloudevents.core.bindings.rabbitmq import RabbitMQMessage, from_rabbitmq
from cloudevents.core.formats.json import JSONFormat

from haspassed import Subscriber
from haspassed.events.domain import decode_event
from haspassed.events.encoding import decode
from haspassed.events.progress import decode_report
from haspassed.testing import FakeClock
from scripts.contracts import CONTRACTS, generate
from tests.support.needs import need
from tests.support.processes import HASPASSED, until
from tests.support.system import tick

ASYNCAPI = yaml.safe_load((CONTRACTS / "asyncapi.yaml").read_text())
MESSAGE_OF_TYPE = {"time-has-reached": "timeHasReached", "subscriber-has-finished": "subscriberHasFinished"}
MESSAGE_OF_TYPE["haspassed:progress"] = "progress"
SAMPLES = sorted(CONTRACTS.glob("samples/*.json"))
PAGE = Path(__file__).parent.parent / "docs/reference/contract.md"


def declared(event):
    other = "tick" if event["type"].endswith("-has-passed") else "event"
    return ASYNCAPI["components"]["messages"][MESSAGE_OF_TYPE.get(event["type"], other)]


def validate(event):
    schema = json.loads((CONTRACTS / declared(event)["payload"]["$ref"]).read_text())
    jsonschema.validate(event, schema, format_checker=jsonschema.FormatChecker())


def check_on_the_wire(message):
    """The event, once the body and the properties have been held against the contract and the SDK."""
    event = json.loads(message.body)
    validate(event)
    properties = {name: getattr(message, name) for name in ("message_id", "reply_to", "correlation_id")}
    assert {name for name, value in properties.items() if value} - {"message_id"} <= set(
        declared(event)["headers"]["properties"]
    )
    jsonschema.validate(properties, declared(event)["headers"])
    assert (message.content_type, message.message_id) == (ASYNCAPI["defaultContentType"], event["id"])
    read = from_rabbitmq(RabbitMQMessage(message.headers, message.content_type, message.body), JSONFormat())
    assert (read.get_id(), read.get_type(), read.get_data()) == (event["id"], event["type"], event["data"])
    if event["data"].get("end"):
        assert read.get_time() == datetime.fromisoformat(event["data"]["end"])
    return event


@pytest.fixture
async def channel(haspassed_exchange):
    async with await aio_pika.connect(haspassed_exchange.url) as connection:
        yield await connection.channel()


@pytest.fixture
async def exchange(channel, haspassed_exchange):
    """Declared as the contract says, so the broker would refuse a clock that disagrees."""
    said = ASYNCAPI["components"]["channelBindings"]["exchange"]["amqp"]["exchange"]
    return await channel.declare_exchange(
        haspassed_exchange.exchange, said["type"], durable=said["durable"], auto_delete=said["autoDelete"]
    )


async def listen(channel, receive, exchange=None, key=None):
    queue = await channel.declare_queue(exclusive=True)
    if exchange:
        await queue.bind(exchange, key)
    await queue.consume(receive, no_ack=True)
    return queue


def test_the_schemas_and_samples_are_those_of_the_code():
    stored = {
        path.relative_to(CONTRACTS).as_posix(): path.read_text() for path in CONTRACTS.glob("s*/*.json")
    }
    assert stored == generate(), "run `make contracts`"


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_each_sample_fits_its_schema_and_is_read(sample):
    event = json.loads(sample.read_text())
    validate(event)
    if sample.stem == "event":
        assert decode_event(sample.read_bytes()).model_dump(mode="json", exclude_unset=True) == event
    elif sample.stem == "progress":
        assert decode_report(sample.read_bytes()).model_dump(mode="json") == event["data"]
    else:
        assert decode(sample.read_bytes()).model_dump(mode="json") == event["data"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda event: event["data"].pop("sequence"),
        lambda event: event["data"].update(date="28/03/2027"),
        lambda event: event.update(source="/orders"),
        lambda event: event.update(haspassedversion=2),
    ],
)
def test_the_schema_refuses_what_the_code_refuses(damage):
    event = json.loads((CONTRACTS / "samples/day-has-passed.json").read_text())
    damage(event)
    with pytest.raises(jsonschema.ValidationError):
        validate(event)
    with pytest.raises(ValueError, match="message"):
        decode(json.dumps(event).encode())


def test_the_page_shows_real_events_and_explains_every_field():
    page = PAGE.read_text()
    samples = [json.loads(path.read_text()) for path in SAMPLES]
    shown = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", page, re.DOTALL)]
    assert shown
    assert [event for event in shown if event not in samples] == []
    assert [name for event in samples for name in event["data"] if f"`{name}`" not in page] == []


def test_the_asyncapi_parser_accepts_the_document_and_refuses_a_broken_copy(tmp_path):
    need(shutil.which("node") and (CONTRACTS / "node_modules").exists(), "`npm install` in contracts/")

    def parse(path):
        return subprocess.run(["node", CONTRACTS / "validate.js", path], capture_output=True, text=True)

    accepted = parse(CONTRACTS / "asyncapi.yaml")
    assert accepted.returncode == 0, accepted.stderr
    shutil.copytree(CONTRACTS / "schemas", tmp_path / "schemas")
    text = (CONTRACTS / "asyncapi.yaml").read_text()
    (tmp_path / "asyncapi.yaml").write_text(text.replace("action: send", "action: shout"))
    refused = parse(tmp_path / "asyncapi.yaml")
    assert (refused.returncode, "action" in refused.stderr) == (1, True)


async def test_a_real_clock_sends_what_the_contract_says(channel, exchange, haspassed_exchange, spawn):
    heard = asyncio.Queue()
    for series in "second", "pulse":
        key = ASYNCAPI["channels"]["ticks"]["address"].format(series=series, zone="Europe/London")
        await listen(channel, heard.put, exchange, key)
    where = "--broker", haspassed_exchange.url, "--exchange", exchange.name
    spawn(
        *HASPASSED,
        "run",
        *where,
        "--units",
        "second",
        "--zone",
        "Europe/London",
        "--series",
        "pulse=Every 1s",
    )
    await until(lambda: heard.qsize() >= 4, 60)
    messages = [heard.get_nowait() for _ in range(heard.qsize())]
    events = [check_on_the_wire(message) for message in messages]
    assert {event["type"] for event in events} == {"second-has-passed", "pulse-has-passed"}
    mode = ASYNCAPI["operations"]["publishTick"]["bindings"]["amqp"]["deliveryMode"]
    assert {message.delivery_mode for message in messages} == {mode}
    for event in events:
        assert event["data"]["sequence"] == datetime.fromisoformat(event["time"]).timestamp()


async def test_a_real_subscriber_publishes_what_the_contract_says(channel, haspassed_exchange):
    said, heard = ASYNCAPI["channels"]["events"]["bindings"]["amqp"]["exchange"], asyncio.Queue()
    name = said["name"].replace("haspassed", haspassed_exchange.exchange)
    events = await channel.declare_exchange(name, said["type"], durable=said["durable"])
    await listen(channel, heard.put, events, "policy-expired")
    policies = Subscriber("policies", zone="UTC", store="memory://")
    async with policies.lifespan(haspassed_exchange.url, exchange=haspassed_exchange.exchange):
        await policies.publish("policy-expired", {"id": "p1"})
        message = await heard.get()
    event, sample = check_on_the_wire(message), json.loads((CONTRACTS / "samples/event.json").read_text())
    assert event == sample | {"id": event["id"], "time": event["time"]}
    assert message.delivery_mode == ASYNCAPI["operations"]["publishEvent"]["bindings"]["amqp"]["deliveryMode"]


async def test_a_real_subscriber_reports_what_the_contract_says(channel, haspassed_exchange, exchange):
    heard, own = asyncio.Queue(), haspassed_exchange
    events = await channel.declare_exchange(f"{own.exchange}:events", "topic", durable=True)
    await listen(
        channel, heard.put, events, ASYNCAPI["channels"]["progress"]["address"].format(source="policies")
    )
    async with Subscriber("policies", zone="UTC", store="memory://").lifespan(own.url, exchange=own.exchange):
        await exchange.publish(aio_pika.Message(tick(1_700_000_000)), "second-has-passed.UTC")
        report = check_on_the_wire(await heard.get())
    assert (report["source"], report["data"]["done_before"]) == ("policies", "2023-11-14T22:13:21Z")


async def test_a_service_that_knows_only_the_contract_joins_a_fake_clock(
    channel, exchange, haspassed_exchange
):
    due, reached, log = "2027-03-26T09:30:00Z", None, []

    async def receive(message):
        nonlocal reached
        event = check_on_the_wire(message)
        reached = max(filter(None, [reached, event["data"]["end"]]), default=None)
        if event["data"]["end"] and (event["type"], event["data"]["end"]) not in log:
            log.append((event["type"], event["data"]["end"]))
        if message.routing_key == ASYNCAPI["channels"]["questions"]["address"]:
            data = {"subscriber": "plain", "reached": reached}
            data |= {"next_due": due} if reached and reached < due else {}
            answer = {"specversion": "1.0", "id": f"{event['id']}/plain", "source": "/haspassed"}
            answer |= {"type": "subscriber-has-finished", "data": data}
            validate(answer)
            reply = aio_pika.Message(json.dumps(answer).encode(), correlation_id=message.message_id)
            await channel.default_exchange.publish(reply, message.reply_to)

    await listen(channel, receive, exchange, "#")
    where = {"broker": haspassed_exchange.url, "exchange": exchange.name}
    async with FakeClock(**where, wait_for="plain", units="day", start="2027-03-25T15:00:00Z") as clock:
        await clock.advance(days=2)
    assert log == [
        ("time-has-reached", "2027-03-25T15:00:00Z"),
        ("day-has-passed", "2027-03-26T00:00:00Z"),
        ("time-has-reached", due),
        ("day-has-passed", "2027-03-27T00:00:00Z"),
        ("time-has-reached", "2027-03-27T15:00:00Z"),
    ]


async def test_a_real_subscriber_answers_as_the_contract_says(
    channel, exchange, haspassed_exchange, spawn, tmp_path
):
    (tmp_path / "app.py").write_text(
        "from haspassed import DayHasPassed, Subscriber\n"
        "policies = Subscriber('policies', zone='Europe/London', store='memory://')\n"
        "@policies.on(DayHasPassed)\n"
        "async def close_the_books(tick): pass\n"
    )
    haspassed_exchange.subscribers.add("policies")
    where = "--broker", haspassed_exchange.url, "--exchange", exchange.name
    spawn(*HASPASSED, "subscribe", "app:policies", *where, "--simulated", cwd=tmp_path)
    answers = asyncio.Queue()
    queue = await listen(channel, answers.put)
    body = (CONTRACTS / "samples/time-has-reached.json").read_bytes()
    question = aio_pika.Message(body, message_id=json.loads(body)["id"], reply_to=queue.name)

    async def answered():
        await exchange.publish(question, ASYNCAPI["channels"]["questions"]["address"])
        await asyncio.sleep(0.2)
        return answers.qsize()

    await until(answered, 60)
    answer = answers.get_nowait()
    expected = json.loads((CONTRACTS / "samples/subscriber-has-finished.json").read_text())
    expected["data"]["worked"] = False
    assert (check_on_the_wire(answer), answer.correlation_id) == (expected, question.message_id)
