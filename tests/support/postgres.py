"""A PostgreSQL server of one's own, on loopback."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psycopg

from haspassed.testing.node import free_port


def find_postgres():
    """The folder of PostgreSQL's server programs, or None."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return debian[-1].parent if debian else None


class Postgres:
    def __init__(self, programs, *, fsync=False):
        self.port = free_port()
        self._programs = programs
        self._fsync = fsync
        self._folder = Path(tempfile.mkdtemp(prefix="haspassed-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)

    def __enter__(self):
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if self._fsync else 'off'}"
        options += "" if self._fsync else " -c full_page_writes=off -c wal_init_zero=off -c autovacuum=off"
        self._run("pg_ctl", "start", "-w", "-l", str(self._folder / "log"), "-o", options)

    def crash(self):
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-m", "immediate")

    @contextmanager
    def database(self, options=""):
        """The URL of a new database."""
        name = f"test_{uuid4().hex}"
        self._administer(f"CREATE DATABASE {name} {options}")
        yield self._url(name)
        self._administer(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def statements(self, url):
        """Yields a call that lists the statements since the last call. Enter it before connecting."""
        self._administer(f"ALTER DATABASE {url.rpartition('/')[2]} SET log_statement = 'all'")
        with (self._folder / "log").open() as log:
            log.seek(0, os.SEEK_END)
            yield lambda: re.findall(r"LOG:  (?:statement|execute [^:]*): (.*)", log.read())

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _administer(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)
