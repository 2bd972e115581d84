"""One table for every benchmark."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    ours: float
    peer: str
    theirs: float
    unit: str
    target: str
    met: bool


def show(rows: Iterable[Row]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print("| What | haspassed | Beside | Its figure | Ratio | Target | Met |\n|---|--:|---|--:|--:|---|---|")
    for row in rows:
        ours, theirs = f"{_figure(row.ours)} {row.unit}", f"{_figure(row.theirs)} {row.unit}"
        ratio = _figure(row.ours / row.theirs) if row.theirs else "-"
        met = ("yes" if row.met else "NO") if row.target else ""
        print(f"| {row.what} | {ours} | {row.peer} | {theirs} | {ratio} | {row.target} | {met} |", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
