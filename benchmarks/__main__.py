"""Every benchmark beside its peer, in one table. Names as arguments choose some."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator

import benchmarks
from benchmarks.table import Row, show


def measure_all(names: list[str]) -> Iterator[Row]:
    for name in names or [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]:
        module = None if name == "__main__" else importlib.import_module(f"benchmarks.{name}")
        if hasattr(module, "measure"):
            yield from module.measure()


if __name__ == "__main__":
    show(measure_all(sys.argv[1:]))
