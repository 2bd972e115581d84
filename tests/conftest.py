import importlib
import os
import sys
from contextlib import ExitStack
from subprocess import CompletedProcess

import pytest

from haspassed import cli
from tests.support.needs import need
from tests.support.pgbouncer import find_pgbouncer, pgbouncer
from tests.support.postgres import Postgres, find_postgres
from tests.support.processes import Process
from tests.support.release import COMMITS, unpack_release

pytest_plugins = ["pytester", "tests.support.order"]


@pytest.fixture(scope="session")
def postgres():
    with Postgres(need(find_postgres(), "PostgreSQL's initdb")) as server:
        yield server


@pytest.fixture
def postgresql_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
def pgbouncer_url(postgresql_url):
    with pgbouncer(need(find_pgbouncer(), "pgbouncer"), postgresql_url, size=6) as url:
        yield url


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def memory_url():
    return "memory://"


@pytest.fixture(params=["sqlite", "postgresql"])
def sql_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """By version, the PYTHONPATH on which a process runs that release."""
    return {
        version: need(unpack_release(version, tmp_path_factory.mktemp("release")), "git's whole history")
        for version in COMMITS
    }


@pytest.fixture
def clean_shell(monkeypatch, tmp_path):
    """For a command that runs in this process: an empty folder, and none of its variables."""
    for name in os.environ:
        if name.startswith("HASPASSED_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)  # pytest's own handlers stay


@pytest.fixture
def command_line(clean_shell, monkeypatch, tmp_path, capsys):
    """Runs `haspassed` in this process and in tmp_path. Each call imports its `app.py` anew."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def call(*arguments):
        capsys.readouterr()
        importlib.invalidate_caches()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["haspassed", *map(str, arguments)])
            patch.setattr(sys, "path", sys.path[:])
            try:
                status = cli.main()
            except SystemExit as left:
                status = left.code
            finally:
                sys.modules.pop("app", None)
        return CompletedProcess(arguments, status or 0, *capsys.readouterr())

    return call


@pytest.fixture
def spawn():
    """Start processes that end with the test. A failed test's report shows their logs."""
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(Process(*command, **options))
            stack.callback(lambda: print(f"--- {' '.join(map(str, command))}\n{process.log[-6000:]}"))
            return process

        yield start
