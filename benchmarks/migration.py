"""`manage migrate`, as a process, on stores that release 0.2 has written."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.table import Row, show
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import HASPASSED, clean_environment
from tests.support.release import unpack_release

APP = """
from haspassed import Subscriber

shop = Subscriber("shop", zone="UTC", store={url!r})
expire = shop.countdown("expiry")(print)
"""
START = "app.expire.start_many_sync((f'order-{{n}}' for n in range({keys})), days=30, payload={{'sum': 1}})"


def migrate(folder, release, url, keys):
    """Its seconds, and its peak memory in MB."""

    def python(code, **env):
        command = [sys.executable, "-B", "-c", f"import app; {code}"]
        subprocess.run(command, cwd=folder, env=clean_environment(**env), check=True)

    Path(folder, "app.py").write_text(APP.format(url=url))
    python(START.format(keys=keys), PYTHONPATH=release)
    began, command = time.perf_counter(), [*HASPASSED, "manage", "app:shop", "migrate"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert "up to date" in process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    taken = time.perf_counter() - began
    python(f"assert app.expire.get_sync('order-{keys - 1}').payload == {{'sum': 1}}")
    return taken, usage.ru_maxrss / 1000


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder, Postgres(find_postgres(), fsync=True) as postgres:
        release = unpack_release("0.2", folder)
        with postgres.database() as large, postgres.database() as small:
            for name, urls in (
                ("PostgreSQL", (large, small)),
                ("SQLite", ("sqlite:///a.db", "sqlite:///small.db")),
            ):
                long, short = (
                    migrate(folder, release, urls[0], 10**6),
                    migrate(folder, release, urls[1], 10**5),
                )
                yield Row(f"migrate 1,000,000 keys, {name}", long[0], None, None, "s")
                yield Row("peak memory of that process", long[1], "a tenth of them", short[1], "MB")


if __name__ == "__main__":
    show(measure())
