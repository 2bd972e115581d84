"""The rule of catching up in step, on random systems with late reports and events in flight."""

from collections import deque
from random import Random

import pytest

from haspassed.events.encoding import BadMessage
from haspassed.events.progress import Report, decode_report, encode_report
from haspassed.recurrence import to_datetime
from haspassed.subscriber.progress.bounds import bounds, own_sendings, upstream
from haspassed.subscriber.progress.reporter import _numbered
from haspassed.subscriber.progress.stored import Own, Peers, with_publishers, with_reports

NOW = 100


class Service:
    def __init__(self, name, work):
        self.name, self.work, self.ran = name, work, []
        self.own, self.peers, self.lines = Own(), Peers(), {}

    def report(self):
        report = Report(
            subscriber=self.name,
            done_before=to_datetime(min([NOW + 1, *(at for at, _ in self.work)])),
            seen={name: each.last_sent for name, each in self.peers.reports.items()},
            upstream=tuple(upstream(self.name, self.peers, self.peers.publishers).values()),
        )
        if (report := _numbered(report, self.own)) != self.own.report:
            self.own = Own(report=report)
            for line in self.lines.values():
                line.append(decode_report(encode_report(report, "id").body))

    def run(self, random):
        stages = upstream(self.name, self.peers, self.peers.publishers)
        limit = min([NOW, *bounds(self.name, own_sendings(self.own, None), stages).values()])
        if self.work and min(self.work)[0] <= limit:
            self.work.remove(first := min(self.work))
            at, depth = first
            self.ran.append(at)
            if depth < 3 and self.lines and random.random() < 0.7:
                self.own = Own(report=self.own.report, unreported=min(at, self.own.unreported or at))
                random.choice([*self.lines.values()]).append((at, depth + 1))

    def receive(self, message):
        if isinstance(message, Report):
            self.peers = with_reports([message], NOW, self.peers)
        else:
            self.work.append(message)


@pytest.mark.parametrize("seed", range(25))
def test_no_service_runs_ahead_of_an_event_and_none_is_stuck(seed):
    random = Random(seed)
    services = [Service(name, [(random.randint(1, NOW), 0) for _ in range(6)]) for name in "abcd"]
    edges = [(one, other) for one in services for other in services if one != other and random.random() < 0.5]
    for one, other in edges:
        one.lines[other.name] = deque()
        other.peers = with_publishers([one.name], other.peers)
    for _ in services:  # the calm days before
        for each in services:
            work, each.work = each.work, [(0, 0)]
            each.report()
            each.work = work
        for one, other in edges:
            while line := one.lines[other.name]:
                other.receive(line.popleft())
    for _ in range(20_000):
        lines = [(one.lines[other.name], other) for one, other in edges if one.lines[other.name]]
        if not lines and not any(each.work for each in services):
            break
        if (chance := random.random()) < 0.6 and lines:
            line, other = random.choice(lines)
            other.receive(line.popleft())
        else:
            random.choice(services).run(random) if chance < 0.85 else random.choice(services).report()
    assert [(each.work, each.ran) for each in services] == [([], sorted(each.ran)) for each in services]


@pytest.mark.parametrize(
    "data",
    [
        "null",
        '{"subscriber":"a"}',
        '{"subscriber":"#","done_before":"2027-01-01T00:00:00Z"}',
        '{"subscriber":"a","done_before":"2027-01-01T00:00:00"}',
        '{"subscriber":"a","done_before":"9999-01-01T00:00:00Z"}',
    ],
)
def test_a_bad_report_is_refused(data):
    with pytest.raises(BadMessage):
        decode_report(f'{{"specversion":"1.0","type":"haspassed:progress","data":{data}}}'.encode())
