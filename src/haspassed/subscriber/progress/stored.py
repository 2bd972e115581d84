"""What a subscriber stores of its publishers' progress and of its own. Both are stored formats."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel, ConfigDict

from haspassed.events.progress import Report
from haspassed.names import NAME_PATTERN
from haspassed.recurrence import to_seconds
from haspassed.stores.store import Transaction

MOST_SILENT = 100  # how many publishers that have never reported are remembered, the latest first


class Peers(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    publishers: tuple[str, ...] = ()  # the services that have sent this subscriber an event
    reports: dict[str, Report] = {}  # the latest from each publisher, and each subscriber in `after=`
    behind: dict[str, int] = {}  # publishers that are not waited for until they catch up, and since when
    # A fake clock sets these two directly, in place of reports.
    limit: int | None = None
    all_done_before: dict[str, int] = {}


class Own(BaseModel):
    """What a subscriber has reported of itself. Only the worker that has claimed the outbox writes this."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    report: Report | None = None  # the last report sent
    unreported: int | None = None  # the earliest time of the events that it has sent since


@lru_cache(maxsize=64)
def read_peers(text: str) -> Peers:
    return Peers.model_validate_json(text or "{}")


@lru_cache(maxsize=64)
def read_own(text: str) -> Own:
    return Own.model_validate_json(text or "{}")


def write_peers(peers: Peers) -> str:
    return "" if peers == read_peers("") else peers.model_dump_json()


def change_peers(change: Callable[[Peers], Peers], tx: Transaction) -> None:
    """Lock and change the stored Peers. The lock needs a real transaction, not autocommit."""
    if (progress := tx.progress(lock=True)) and (new := change(old := read_peers(progress.peers))) != old:
        tx.set_progress("peers", write_peers(new))


def with_publishers(sources: Iterable[str], peers: Peers) -> Peers:
    names = [*peers.publishers]
    names += sorted({each for each in sources if each not in names and re.fullmatch(NAME_PATTERN, each)})
    dropped = [name for name in names if name not in peers.reports][:-MOST_SILENT]
    return peers.model_copy(update={"publishers": tuple(name for name in names if name not in dropped)})


def with_reports(reports: Sequence[Report], through: int, peers: Peers) -> Peers:
    """Return `peers` with new reports. The events that were sent before them must be stored already."""
    stages = [stage for report in reports for stage in (report, *report.upstream)]
    caught_up = {each.subscriber for each in stages if to_seconds(each.done_before) > through}
    return peers.model_copy(
        update={
            "reports": peers.reports | {each.subscriber: each for each in reports},
            "behind": _without(peers.behind, caught_up),
        }
    )


def with_behind(names: Iterable[str], since: int, peers: Peers) -> Peers:
    return peers.model_copy(update={"behind": dict.fromkeys(names, since) | peers.behind})


def without(names: Collection[str], peers: Peers) -> Peers:
    """Forget these publishers' reports. They are waited for again once they report."""
    reports = {name: each for name, each in peers.reports.items() if name not in names}
    return peers.model_copy(update={"reports": reports, "behind": _without(peers.behind, names)})


def _without(behind: dict[str, int], names: Collection[str]) -> dict[str, int]:
    return {name: since for name, since in behind.items() if name not in names}
