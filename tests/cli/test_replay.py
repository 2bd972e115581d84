import json

import aio_pika
import pytest

from haspassed.events.encoding import encode_tick
from haspassed.events.series import Timeline, choose_series
from haspassed.recurrence import parse_instant, to_seconds
from haspassed.testing.recording import check_recording, read_recording
from tests.support.processes import HASPASSED, haspassed, until
from tests.testing.test_through_the_broker import START, Services, days, ticks_of

BEGAN = to_seconds(parse_instant(START))
# What a real clock publishes at the five midnights from 26 March.
REAL = [
    encode_tick(tick) for tick in Timeline(choose_series(["day"], ["UTC"]), BEGAN).take(BEGAN + 5 * 86400)
]
LINES = [message.body.decode() for message in REAL]


@pytest.fixture
def services(haspassed_exchange, spawn, tmp_path):
    return Services(haspassed_exchange, spawn, tmp_path)


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "ticks.jsonl"


async def test_what_tail_recorded_is_replayed_exactly(haspassed_exchange, services, spawn, recording):
    bad_day = [REAL[index] for index in (1, 0, 1, 1, 4, 2)]  # late, doubled and lost
    tail = spawn(*HASPASSED, "tail", *services.flags)
    await until(lambda: "listening" in tail.log)
    async with await aio_pika.connect(haspassed_exchange.url) as connection:
        exchange = await (await connection.channel()).get_exchange(haspassed_exchange.exchange)
        for message in bad_day:
            await exchange.publish(aio_pika.Message(message.body), message.routing_key)
    await until(lambda: tail.output.count("\n") == len(bad_day))
    recording.write_text(tail.output)

    services.start("daily")
    async with services.plain_client() as take:
        result = haspassed("replay", recording, *services.flags, "--wait-for", "daily")
        replayed = ticks_of(await take())

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "time went from 2027-03-25T00:00:00Z to 2027-03-30T00:00:00Z\n"
    expected = [json.loads(message.body) | {"routing_key": message.routing_key} for message in bad_day]
    for event in expected:
        event["id"], event["data"]["simulated"] = f"simulated/{event['id']}", True
    assert replayed == expected
    assert services.journal == days("03-26", "03-27", "03-28", "03-29", "03-30")

    recording.write_text(LINES[0])
    result = haspassed("replay", recording, *services.flags, "--wait-for", "daily")
    assert result.returncode == 2
    assert "already reached 2027-03-30T00:00:00Z: give them new stores" in result.stderr


async def test_a_bad_line_is_reported_with_its_number_before_anything_is_sent(services, recording):
    recording.write_text("\n".join([*LINES * 200, "", LINES[0][:-30]]))
    async with services.plain_client() as take:
        result = haspassed("replay", recording, *services.flags)
        assert await take() == []
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert line.startswith(f"haspassed: {recording}, line 1002: ")


@pytest.mark.parametrize(
    "saved",
    [
        "\r\n".join(LINES),
        "\ufeff" + "\n".join(LINES),
        "\n \n".join(f"  {line}\t" for line in LINES) + "\n\n",
        "\n".join(json.dumps(json.loads(line) | {"note": "é"}, sort_keys=True) for line in LINES),
        "\n".join(line.replace('Z"', '+00:00"') for line in LINES),
    ],
    ids=["CRLF", "BOM", "white space", "other fields and order", "offsets"],
)
def test_a_recording_reads_the_same_however_it_was_saved(recording, saved):
    recording.write_bytes(saved.encode())
    assert [tick.id for tick in read_recording(recording)] == [f"simulated/{each.id}" for each in REAL]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"\n", "holds no ticks"),
        (LINES[0].encode("utf-16"), "line 1: it is not UTF-8"),
        (f"{LINES[0]}\n{'x' * 100_000}".encode(), "line 2: oversized"),
        (f"{LINES[0]}\n{LINES[1]},".encode(), r"line 2: .* at column \d+; each line must be one event"),
    ],
    ids=["empty", "UTF-16", "long line", "not JSON lines"],
)
def test_what_cannot_be_read_names_the_cause(recording, saved, cause):
    recording.write_bytes(saved)
    with pytest.raises(ValueError, match=cause):
        check_recording(recording)
