"""`manage copy` from SQLite to PostgreSQL with fsync on, as a process."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import Row, show
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED

APP = """
from haspassed import Subscriber

shop = Subscriber("shop", zone="UTC", store="sqlite:///shop.db")
expire = shop.countdown("expiry")(print)
"""


def copy(postgres, keys):
    """Its seconds, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder, postgres.database() as url:
        Path(folder, "app.py").write_text(APP)
        start = (
            f"expire.start_many_sync((f'order-{{n}}' for n in range({keys})), days=30, payload={{'sum': 1}})"
        )
        subprocess.run([HASPASSED[0], "-c", APP + start], cwd=folder, check=True)
        began = time.perf_counter()
        command = [*HASPASSED, "manage", "app:shop", "copy", url]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.read().startswith(f"copied and checked {keys:,} keys")
            usage = os.wait4(process.pid, 0)[2]
        return time.perf_counter() - began, usage.ru_maxrss / 1000


def measure() -> Iterator[Row]:
    with Postgres(find_postgres(), fsync=True) as postgres:
        long, short = copy(postgres, 1_000_000), copy(postgres, 100_000)
    yield Row("copy 1,000,000 keys", long[0], "a tenth of them", short[0], "s")
    yield Row("peak memory of that copy", long[1], "a tenth of them", short[1], "MB")


if __name__ == "__main__":
    show(measure())
