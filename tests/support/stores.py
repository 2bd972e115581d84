"""The `store_url` of the suites that Django's store passes too."""

import pytest

OTHERS = ["memory", "sqlite", "postgresql"]

# A Django handler is one with `db`: it locks its key, and on SQLite the whole file.
while_a_key_is_unlocked = pytest.mark.parametrize("store_url", OTHERS, indirect=True)
while_others_write = pytest.mark.parametrize("store_url", [*OTHERS, "django_postgresql"], indirect=True)


@pytest.fixture(params=[*OTHERS, "django_sqlite", "django_postgresql"])
def store_url(request, monkeypatch):
    url = request.getfixturevalue(f"{request.param.removeprefix('django_')}_url")
    if request.param in OTHERS:
        yield url
        return
    from tests.support.django import as_any_store, django_database

    as_any_store(monkeypatch)
    with django_database(url) as alias:
        yield f"django://{alias}"
