import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from sqlalchemy import make_url

from tests.subscriber.conftest import host_time, replica, subscriber_on  # noqa: F401
from tests.support.processes import clean_environment

collect_ignore = ["project"]

LIBRARY = Path(__file__).parents[2] / "examples/library"
PROJECT = Path(__file__).parent / "project"


@pytest.fixture
def database():
    """Give an alias for a URL, with a table `books`."""
    from django.db import connections

    from tests.support.django import django_database

    with ExitStack() as stack:

        def make(url, **settings):
            alias = stack.enter_context(django_database(url, **settings))
            with connections[alias].temporary_connection() as cursor:
                cursor.execute("CREATE TABLE books (line text UNIQUE)")
            return alias

        yield make


@pytest.fixture(params=["sqlite", "postgresql", "pool"])
def alias(request, database):
    url = request.getfixturevalue("sqlite_url" if request.param == "sqlite" else "postgresql_url")
    return database(url, OPTIONS={"pool": {"min_size": 1, "max_size": 6}} if request.param == "pool" else {})


class Library:
    """The example as a process, with the settings in project/."""

    def __init__(self, folder, url=None):
        self.folder = folder
        self.env = {"PYTHONPATH": os.pathsep.join(map(str, [PROJECT, LIBRARY])), "HOME": folder}
        self.env |= {"DJANGO_SETTINGS_MODULE": "trial_settings", "XDG_RUNTIME_DIR": folder}
        if url and url.startswith("postgresql"):
            url = make_url(url)
            self.env |= {"PGHOST": url.host, "PGPORT": url.port, "PGUSER": url.username}
            self.env |= {"PGDATABASE": url.database}
        self.manage_py = [sys.executable, LIBRARY / "manage.py"]

    def run(self, *command, status=0, **env):
        environment = clean_environment(**self.env | env)
        done = subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def manage(self, *words, **options):
        return self.run(*self.manage_py, *words, **options)

    def script(self, text, **options):
        """Migrate, and run some code."""
        opening = "import django; django.setup(); from django.core.management import call_command\n"
        return self.run(
            sys.executable, "-c", f"{opening}call_command('migrate', verbosity=0)\n{text}", **options
        )


@pytest.fixture
def library_on(tmp_path):
    return lambda url=None: Library(tmp_path, url)
