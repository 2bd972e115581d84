"""The example's tests and those in project/, under each runner and with no set-up of their own."""

import sys

import django
import pytest

from tests.django.conftest import PROJECT


def test_djangos_own_runner_on_sqlite(library_on):
    library = library_on()
    printed = library.manage("test", "lending", "test_with_unittest", PYTHONWARNINGS="error::RuntimeWarning")
    assert "Ran 16 tests" in printed
    assert [path for path in library.folder.glob("*.db") if path.stat().st_size] == []


@pytest.mark.long
def test_pytest_django_on_postgresql_with_no_migrations(library_on, postgresql_url):
    options = "-c", "/dev/null", "--rootdir", PROJECT, "--confcutdir", PROJECT, "-p", "no:cacheprovider"
    more = (
        "--no-migrations",
        "--asyncio-mode=auto",
        "-W",
        "error::pytest.PytestWarning",
        "-o",
        "asyncio_default_fixture_loop_scope=function",
    )
    passed = 39 if django.VERSION < (6, 0) else 40  # one test needs a Content-Security-Policy
    assert f" {passed} passed" in library_on(postgresql_url).run(
        sys.executable, "-m", "pytest", *options, *more, PROJECT
    )
