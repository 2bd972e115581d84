"""The same programs on today's code and on the release, which is installed from git's history."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.table import Row, show
from tests.support.postgres import Postgres, find_postgres

RELEASE = "11087df0ad5d40a1dccc140a0c8f67e13b6d881a"
ROOT = Path(__file__).parent.parent
MINUTES = 525_600


@contextmanager
def installed_release():
    with TemporaryDirectory(prefix="haspassed-release-") as folder:
        archive, target = Path(folder, "release.tar.gz"), Path(folder, "site")
        subprocess.run(["git", "archive", "--prefix=release/", "-o", archive, RELEASE], cwd=ROOT, check=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--target", target, archive], check=True)
        yield target


def run(code, workload, *arguments):
    command = [sys.executable, "-m", "benchmarks.workloads", workload, json.dumps(arguments)]
    environment = os.environ | {"PYTHONPATH": str(code)}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment, timeout=600))


def beside_release(what, ours, theirs, unit):
    return Row(what, ours, "the release", theirs, unit, at_most=2)


def measure() -> Iterator[Row]:
    with installed_release() as release, Postgres(find_postgres(), fsync=True) as postgres:
        codes = ROOT / "src", release
        assert all(Path(run(code, "whence")).is_relative_to(code) for code in codes)

        def both(workload, *arguments, databases=0):
            for code in codes:
                with ExitStack() as stack:
                    urls = [stack.enter_context(postgres.database()) for _ in range(databases)]
                    yield run(code, workload, *urls, *arguments)

        for what, with_db in ("in batches of 500", False), ("in batches with `db`", True):
            turns = [[t for _, t in both("start_and_fire", 500, with_db, databases=1)] for _ in range(3)]
            yield beside_release(f"fire 10,000, {what}", *map(min, zip(*turns, strict=True)), "s")

        ((large, small), (large_heap, small_heap)), ((released, _), _) = both("idle_ticks", databases=2)
        yield beside_release("a tick, 1,000,000 waiting", large, released, "ms")
        yield Row("a tick, 1,000,000 waiting", large, "1,000 waiting", small, "ms", at_most=1.5)
        yield Row("peak heap, 1,000,000 waiting", large_heap, "1,000 waiting", small_heap, "kB", at_most=1.5)

        heaps = both("backlog_heap", 100_000, databases=1)
        yield beside_release("peak heap, backlog of 100,000 keys and 1,000 ticks", *heaps, "kB")

        ticks = (seconds / MINUTES * 1e6 for seconds in both("fast_forward", "minute", 365))
        yield beside_release("fake clock: a year of minutes, a tick", *ticks, "µs")
        years = (seconds * 1e3 for seconds in both("year_of_days"))
        yield beside_release("fake clock: a year of days", *years, "ms")


if __name__ == "__main__":
    show(measure())
