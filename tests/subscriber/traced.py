"""The tests that test_tracing.py runs in a process of their own, since both SDKs are set up for good."""

import asyncio
from datetime import timedelta

import pytest
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.transport import Transport

from haspassed import DayHasPassed, Later, Retry
from tests.subscriber.rig import event

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")
TOMORROW = "2027-03-26T00:00:00Z"

kinds = pytest.mark.parametrize(
    ("store_url", "kind"),
    [("memory", "async"), ("sqlite", "plain"), ("memory", "batch"), ("django_postgresql", "plain")],
    indirect=["store_url"],
)


def declare(subscriber, kind, body, **options):
    async def awaited(due):
        await asyncio.sleep(0.01)
        body(due)
        await asyncio.sleep(0.01)

    handler = {"async": awaited, "plain": body, "batch": lambda dues: body(dues[0])}[kind]
    return subscriber.countdown("charge", concurrency=2, batch=1 if kind == "batch" else None, **options)(
        handler
    )


def spans(name):
    return [each for each in exporter.get_finished_spans() if each.name == name]


@pytest.fixture(autouse=True)
def reported():
    events = []

    class Kept(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    exporter.clear()
    sentry_sdk.init("http://key@127.0.0.1/1", transport=Kept, auto_enabling_integrations=False)
    return events


@kinds
async def test_each_run_is_a_span_that_links_to_its_start(subscriber_on, replica, store_url, kind):
    billing = subscriber_on(store_url, "billing")

    def body(due):
        with tracer.start_as_current_span("inside", attributes={"key": due.key}):
            assert due.key != "bad", "postgresql://me:" + "s3" + "cret@db"

    charge, starts = declare(billing, kind, body), {}
    for key in "good", "bad":
        with tracer.start_as_current_span("request") as starts[key]:
            await charge.start(key, days=1, repeat=1)
    with tracer.start_as_current_span("whatever runs the worker"):
        await (await replica(billing)).hear("2027-03-27T00:00:00Z")
    runs = {each.context.span_id: each for each in spans("process charge")}
    assert sorted(each.attributes["key"] for each in spans("inside")) == ["bad", "good", "good"]
    for inside in spans("inside"):
        run, key = runs[inside.parent.span_id], inside.attributes["key"]
        assert (run.parent, run.kind) == (None, trace.SpanKind.CONSUMER)
        assert [link.context.span_id for link in run.links] == [starts[key].context.span_id]
        assert run.attributes.get("error.type") == ("AssertionError" if key == "bad" else None)
        assert "s3cret" not in (run.status.description or "")
        assert run.attributes["messaging.consumer.group.name"] == "billing"
        assert run.attributes.get("messaging.batch.message_count") == (1 if kind == "batch" else None)


async def test_an_event_links_to_its_publisher_and_later_is_no_failure(subscriber_on, replica):
    shop = subscriber_on("memory://", "shop")
    shop.on(DayHasPassed, name="day")(lambda tick: shop.publish_sync("sold"))

    @shop.on_event("sold")
    def book(event):
        raise Later(timedelta(days=9))

    await (running := await replica(shop)).hear(TOMORROW)
    foreign = event("sold", at=TOMORROW, source="other").replace(b'"data"', b'"traceparent": 7, "data"')
    await running.receive(*running.sent.bodies, foreign)
    await running.wait(0)
    [day], (ours, theirs) = spans("process day"), spans("process book")
    assert ([link.context.span_id for link in ours.links], theirs.links) == ([day.context.span_id], ())
    assert ours.status.is_ok
    assert day.attributes["messaging.message.id"] == f"day/Europe/London/{TOMORROW}"


@kinds
async def test_one_runs_sentry_user_never_reaches_another(subscriber_on, replica, store_url, kind, reported):
    billing = subscriber_on(store_url, "billing")

    def body(due):
        if due.key != "c-nobody":
            sentry_sdk.set_user({"id": due.key})
            sentry_sdk.add_breadcrumb(message=f"about {due.key}")
        if due.key != "a-fine":
            raise KeyError(due.key)

    await declare(billing, kind, body).start_many(["a-fine", "b-own", "c-nobody"], days=1)
    await (await replica(billing)).hear(TOMORROW)
    by_key = {each["exception"]["values"][-1]["value"]: each for each in reported}
    assert len(reported) == 2
    assert {key: each.get("user") for key, each in by_key.items()} == {
        "'b-own'": {"id": "b-own"},
        "'c-nobody'": None,
    }
    assert "about" not in str(by_key["'c-nobody'"].get("breadcrumbs"))
    assert {each["tags"]["haspassed.handler"] for each in reported} == {"charge"}


async def test_an_expected_error_is_reported_only_once_given_up(subscriber_on, replica, reported):
    billing = subscriber_on("memory://", "billing")
    charge = declare(billing, "plain", lambda due: 1 / 0, retry=Retry(["1h"], on=ZeroDivisionError))
    await charge.start("c1", days=1)
    await (running := await replica(billing)).hear(TOMORROW)
    assert reported == []
    await running.hear("2027-03-26T01:00:00Z")
    assert len(reported) == 1


async def test_a_halved_batch_is_reported_with_no_password(subscriber_on, replica, reported):
    billing, calls = subscriber_on("memory://", "billing"), []

    @billing.countdown("charge", batch=2)
    def charge(dues):
        calls.append(url := "postgresql://me:" + "s3" + "cret@db")
        assert calls[1:], url

    await charge.start_many(["a", "b"], days=1)
    await (await replica(billing)).hear(TOMORROW)
    [sent] = map(str, reported)
    assert ("me:***@db" in sent, "me:s3" + "cret" in sent) == (True, False)
