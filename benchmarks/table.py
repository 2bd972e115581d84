"""One table for every benchmark."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """A figure beside its peer's. `at_most` or `at_least` is the target for ours divided by theirs."""

    what: str
    ours: float
    peer: str
    theirs: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None


def show(rows: Iterable[Row]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print("| What | haspassed | Beside | Its figure | Ratio | Target | Met |\n|---|--:|---|--:|--:|---|---|")
    for row in rows:
        ours, theirs = f"{_figure(row.ours)} {row.unit}", f"{_figure(row.theirs)} {row.unit}"
        ratio = _ratio(row.ours / row.theirs) if row.ours and row.theirs else "-"
        print(f"| {row.what} | {ours} | {row.peer} | {theirs} | {ratio} | {_verdict(row)} |", flush=True)


def _verdict(row: Row) -> str:
    if row.at_most:
        target, met = f"≤ {_ratio(row.at_most)}", row.ours <= row.at_most * row.theirs
    elif row.at_least:
        target, met = f"≥ {_ratio(row.at_least)}", row.ours >= row.at_least * row.theirs
    else:
        return " | "
    return f"{target} | {'yes' if met else 'NO'}"


def _ratio(value: float) -> str:
    return _figure(value) if value > 0.5 else f"1/{_figure(1 / value)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
