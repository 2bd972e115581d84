"""Pure functions that find the earliest instant for which another service may still send an event.

A publisher's own progress is not enough, because it may still receive earlier work from its own publishers,
or from an event in flight. So a report also carries the progress of all services upstream, with what each has
sent and seen. The bound is the earliest of all their work and all their events in flight. The service with
the earliest work can always run it, so services that wait for each other do not deadlock.
"""

import math
from collections.abc import Container, Iterable

from haspassed.events.progress import Stage
from haspassed.recurrence import to_seconds
from haspassed.subscriber.progress.stored import Own, Peers

Sendings = list[tuple[float, int]]  # pairs of a report's serial and the earliest time of the events it covers


def upstream(me: str, peers: Peers, names: Iterable[str], without: Container[str] = ()) -> dict[str, Stage]:
    """Return the progress of the named services that have reported, and of all services they wait for."""
    relayed = [stage for report in peers.reports.values() for stage in report.upstream]
    known = {each.subscriber: each for each in sorted(relayed, key=lambda each: each.serial)}
    known |= {name: report.stage for name, report in peers.reports.items()}
    found, queue = dict[str, Stage](), [name for name in names if name in peers.reports]
    for name in queue:
        if name in known and name != me and name not in found and name not in without:
            found[name] = known[name]
            queue += known[name].seen
    return found


def bounds(me: str, mine: Sendings, stages: dict[str, Stage]) -> dict[str, int]:
    """Return, for each service, the earliest instant of its work and of the events it has yet to store."""
    sendings = {name: sendings_of(stage) for name, stage in stages.items()} | {me: mine}
    return {
        name: min(
            [to_seconds(stage.done_before)]
            + [at for each, seen in stage.seen.items() for at in unseen(sendings.get(each, []), seen)]
        )
        for name, stage in stages.items()
    }


def unseen(sendings: Sendings, seen: int) -> list[int]:
    return [earliest for serial, earliest in sendings if serial > seen]


def sendings_of(stage: Stage) -> Sendings:
    return [(each.serial, to_seconds(each.earliest)) for each in stage.sent]


def own_sendings(own: Own, unsent_from: int | None) -> Sendings:
    """Return this subscriber's sendings. Unreported and unsent events count as seen by nobody."""
    later: Sendings = [(math.inf, each) for each in (own.unreported, unsent_from) if each is not None]
    return (sendings_of(own.report) if own.report else []) + later
