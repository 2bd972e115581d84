"""`make contracts`: write the JSON Schemas and the samples from the models and the encoder."""

import json
from pathlib import Path

from pydantic import BaseModel

from haspassed.events import encoding
from haspassed.events.domain import Envelope, Event, encode_event
from haspassed.events.progress import REPORT, Report, encode_report
from haspassed.events.series import Timeline, choose_series
from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.events.ticks import Tick
from haspassed.recurrence import parse_instant, to_seconds

CONTRACTS = Path(__file__).parent.parent / "contracts"
ADDED_LATER = "next_end", "limit", "all_done_before"  # clocks and recordings of 0.2 lack these


def schema(model: type[BaseModel], kind: dict, id_is: str, *, always_whole: bool) -> dict:
    """A whole event. `always_whole` is for what only a clock writes: it leaves no field out."""
    data = model.model_json_schema()
    about = data.pop("description")
    if always_whole:
        data["required"] = [name for name in data["properties"] if name not in ADDED_LATER]
    time = {"time": {"type": "string", "format": "date-time", "description": "The same as data.end."}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": data.pop("title"),
        "description": about,
        "type": "object",
        "required": ["specversion", "id", "source", "type", *(["time"] if model is Tick else []), "data"],
        "properties": {
            "specversion": {"const": "1.0"},
            "id": {"type": "string", "description": id_is},
            "source": {"const": encoding.SOURCE},
            "type": kind,
            **(time if "end" in data["properties"] else {}),
            "datacontenttype": {"const": "application/json"},
            "haspassedversion": {
                "type": "integer",
                "minimum": 1,
                "maximum": encoding.VERSION,
                "description": "The version of the format; absent means 1. Do not act on a later one.",
            },
            "data": data,
        },
    }


def event_schema() -> dict:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **Envelope.model_json_schema(),
        "title": "Event",
    }


def progress_schema() -> dict:
    whole = schema(Report, {"const": REPORT}, "Any text that is unique.", always_whole=False)
    whole["properties"]["source"] = {"type": "string", "description": "The same as data.subscriber."}
    return whole | {"$defs": whole["properties"]["data"].pop("$defs")}


def schemas() -> dict[str, dict]:
    tick = {"type": "string", "pattern": "^.+-has-passed$", "description": "<series>-has-passed"}
    tick_id = "<series>/<zone>/<end>, with simulated/ in front when a fake clock sent it."
    question, answer = encoding.QUESTION, encoding.ANSWER
    return {
        "tick": schema(Tick, tick, tick_id, always_whole=True),
        question: schema(
            TimeHasReached, {"const": question}, "The same when a question is repeated.", always_whole=True
        ),
        answer: schema(Finished, {"const": answer}, "Any text that is unique.", always_whole=False),
        "event": event_schema(),
        "progress": progress_schema(),
    }


def samples() -> dict[str, encoding.Encoded]:
    end = parse_instant("2027-03-28T23:00:00Z")  # of a day of 23 hours
    series = choose_series(["minute", "hour", "day"], ["Europe/London"], [("payroll", "0 0 29 * *")])
    after, through = to_seconds(end) - 1, to_seconds(end)
    ticks = {f"{tick.series}-has-passed": tick for tick in Timeline(series, after).take(through)}
    ticks["simulated-day-has-passed"] = ticks["day-has-passed"].model_copy(update={"simulated": True})
    question = encoding.encode_question(TimeHasReached(end=end), "0123456789abcdef0123456789abcdef")
    due = parse_instant("2027-03-29T23:00:00Z")
    after_it = parse_instant("2027-03-28T23:00:01Z")
    answer = Finished(subscriber="policies", reached=end, next_due=due, worked=True, all_done_before=after_it)
    expired = Event("5b0f6a52-3c1e-4d7a-9b44-0c8e2f6d1a37", "policy-expired", "policies", end, {"id": "p1"})
    return {
        "event": encode_event(expired),
        "progress": encode_report(Report(subscriber="policies", done_before=end), "0123456789abcdef"),
        **{name: encoding.encode_tick(tick) for name, tick in ticks.items()},
        encoding.QUESTION: question,
        encoding.ANSWER: encoding.encode_answer(answer, question.id, reply_to=""),
    }


def generate() -> dict[str, str]:
    """Each file's text, by its path in contracts/."""
    documents = {f"schemas/{name}.json": document for name, document in schemas().items()}
    documents |= {f"samples/{name}.json": json.loads(sample.body) for name, sample in samples().items()}
    return {path: json.dumps(document, indent=2) + "\n" for path, document in documents.items()}


if __name__ == "__main__":
    for path, text in generate().items():
        (CONTRACTS / path).parent.mkdir(exist_ok=True)
        (CONTRACTS / path).write_text(text)
