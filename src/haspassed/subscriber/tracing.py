"""What surrounds a run: the application's `around` functions, an OpenTelemetry span and a Sentry scope.

Neither library is imported here. An application that uses one has imported it, to set it up.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from haspassed.masking import masked, shown_error

MOST_LINKS = 128  # of one batch's span, which is the limit that OpenTelemetry has by default
_SYSTEM = "haspassed"


@dataclass(frozen=True)
class RunInfo:
    """Describes one call of a handler, for a function that is decorated with `Subscriber.around`."""

    name: str
    key: str | None
    """A countdown's key or an event's subject. A tick and a batch have none."""
    id: str | None
    """The id of the tick, firing or event. A batch has none."""
    at: datetime
    attempt: int
    part: Literal["handler", "each", "then"]
    """Which function is called: the handler, or its Retry's `each` or `then`."""


Around = Callable[[RunInfo], AbstractContextManager[object]]


@contextmanager
def surrounded(arounds: Sequence[Around], run: RunInfo) -> Iterator[None]:
    """Enter the `around` functions. They see a handler's error, but cannot suppress it."""
    raised = None
    with ExitStack() as stack:
        for around in arounds:
            stack.enter_context(around(run))
        try:
            yield
        except BaseException as error:
            raised = error
            raise
    if raised:
        raise raised


def current_traceparent() -> str | None:
    """Return the current span as a W3C `traceparent`, or None."""
    if not (trace := sys.modules.get("opentelemetry.trace")):
        return None
    span = trace.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else None


def is_traced() -> bool:
    return "opentelemetry.trace" in sys.modules or _sentry() is not None


@contextmanager
def traced(subscriber: str, run: RunInfo, traceparents: Sequence[str | None]) -> Iterator[None]:
    """Open a Sentry scope and an OpenTelemetry span for a run. `traceparents` has one item for each row."""
    sentry, trace = _sentry(), sys.modules.get("opentelemetry.trace")
    with sentry.isolation_scope() if sentry else nullcontext() as scope:
        if scope:
            scope.add_event_processor(lambda event, _: masked(event, lambda other: other))
            scope.clear_breadcrumbs()
            scope.set_user(None)
            scope.set_tag("haspassed.subscriber", subscriber)
            scope.set_tag("haspassed.handler", run.name)
            scope.set_context(_SYSTEM, {"id": run.id, "key": run.key, "attempt": run.attempt})
        with _span(trace, subscriber, run, traceparents) if trace else nullcontext():
            yield


def note_failure(error: BaseException) -> None:
    """Mark the current OpenTelemetry span as failed."""
    if trace := sys.modules.get("opentelemetry.trace"):
        span, text = trace.get_current_span(), shown_error(error)
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(trace.Status(trace.StatusCode.ERROR, text))


def report_failure(error: BaseException) -> None:
    """Send an error to Sentry. Call this before logging it, so that Sentry drops the log as a duplicate."""
    if sentry := _sentry():
        sentry.capture_exception(error)


def _sentry() -> Any:
    sentry = sys.modules.get("sentry_sdk")
    return sentry if hasattr(sentry, "isolation_scope") and sentry and sentry.is_initialized() else None


def _span(trace: Any, subscriber: str, run: RunInfo, traceparents: Sequence[str | None]) -> Any:
    """Start a run's span in a new trace, since its key may have been started a year ago."""
    attributes = {
        "messaging.system": _SYSTEM,
        "messaging.operation.type": "process",
        "messaging.operation.name": "process",
        "messaging.destination.name": run.name,
        "messaging.consumer.group.name": subscriber,
        "messaging.message.id": run.id,
        "messaging.batch.message_count": None if run.id else len(traceparents),
        "haspassed.key": run.key,
        "haspassed.attempt": run.attempt,
        "haspassed.part": run.part,
    }
    return trace.get_tracer(_SYSTEM).start_as_current_span(
        f"process {run.name}",
        sys.modules["opentelemetry.context"].Context(),
        trace.SpanKind.CONSUMER,
        {name: value for name, value in attributes.items() if value is not None},
        list(_links(trace, [*dict.fromkeys(filter(None, traceparents))][:MOST_LINKS])),
        record_exception=False,
        set_status_on_exception=False,
    )


def _links(trace: Any, traceparents: Iterable[str]) -> Iterator[Any]:
    for each in traceparents:
        _, trace_id, span_id, flags = (int(part, 16) for part in each.split("-"))
        yield trace.Link(trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags)))
