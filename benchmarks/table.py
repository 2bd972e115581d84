"""One table for every benchmark."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """A figure beside its peer's. A figure with nothing to compare has None for both."""

    what: str
    ours: float
    peer: str | None
    theirs: float | None
    unit: str


def show(rows: Iterable[Row]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print("| What | haspassed | Beside | Ratio |\n|---|--:|---|--:|")
    for row in rows:
        theirs = "" if row.theirs is None else f"{row.peer}: {_figure(row.theirs)} {row.unit}"
        ratio = _ratio(row.ours / row.theirs) if row.ours and row.theirs else ""
        print(f"| {row.what} | {_figure(row.ours)} {row.unit} | {theirs} | {ratio} |", flush=True)


def _ratio(value: float) -> str:
    return _figure(value) if value > 0.5 else f"1/{_figure(1 / value)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
