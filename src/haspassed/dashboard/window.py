"""The stretch of time that the page shows, cut where the chosen zone's clock would cut it."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise
from typing import NamedTuple

from haspassed.recurrence import FIRST_INSTANT, Recurrence, find_zone, instants_of


class Zoom(NamedTuple):
    cuts: str
    cells: int
    labelled: str  # the cuts that are named on the axis
    opens_on: tuple[int, int] | None = None  # the cells before now and from now on, if now is off centre


ZOOMS = {
    "hour": Zoom("*/2 * * * *", 30, "*/10 * * * *"),
    "day": Zoom("0 * * * *", 24, "0 */3 * * *"),
    "week": Zoom("0 */6 * * *", 28, "0 0 * * *"),
    "month": Zoom("0 0 * * *", 30, "0 0 * * mon", (3, 32)),
    "year": Zoom("0 0 1,16 * *", 24, "0 0 1 * *"),
}


@dataclass(frozen=True)
class Window:
    edges: list[int]
    now_at: int | None  # the index of the edge between what has passed and what is to come
    labels: dict[int, str]  # by the index of an edge

    @property
    def cells(self) -> int:
        return len(self.edges) - 1

    def share_before(self, instant: int) -> float:
        """How much of the width is left of an instant."""
        shares = (min(1, max(0, (instant - a) / (b - a))) for a, b in pairwise(self.edges))
        return sum(shares) / self.cells


def window_around(middle: int, now: int, span: str, zone: str) -> Window:
    """The cell that holds now is cut in two there, so that none is both past and future."""
    zoom = ZOOMS[span]
    cuts, labelled = (instants_of(Recurrence.parse(each, zone=zone)) for each in (zoom.cuts, zoom.labelled))
    edges = [cuts.at_or_before(middle) or FIRST_INSTANT]
    half = zoom.cells // 2
    before, after = (zoom.opens_on or (half, half + 1)) if middle == now else (half, half)
    for _ in range(before):
        edges.insert(0, cuts.at_or_before(edges[0] - 1) or FIRST_INSTANT)
    edges += islice(cuts.iterate(middle), after)
    edges = sorted({*edges, *([now + 1] if edges[0] <= now < edges[-1] else [])})
    tzinfo = find_zone(zone).tzinfo
    labels = {
        index: _label(datetime.fromtimestamp(edge, tzinfo), span)
        for index, edge in enumerate(edges[:-1])
        if labelled.at_or_before(edge) == edge
    }
    return Window(edges, edges.index(now + 1) if now + 1 in edges else None, labels)


def _label(moment: datetime, span: str) -> str:
    if span == "year":
        return f"{moment:%Y}" if moment.month == 1 else f"{moment:%b}"
    if span == "month":
        return f"{moment.day} {moment:%b}"
    if moment.replace(fold=0).utcoffset() > moment.replace(fold=1).utcoffset():  # type: ignore[operator]
        return f"{moment:%H:%M %Z}"  # the clocks go back, so this reading comes twice
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment:%a} {moment.day}"
