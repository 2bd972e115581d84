"""The `store_url` of the suites that Django's store passes too."""

import pytest

OTHERS = ["memory", "sqlite", "postgresql"]

# A Django handler is one with `db`: it locks its key.
while_a_key_is_unlocked = pytest.mark.parametrize("store_url", OTHERS, indirect=True)


def with_django_on(*databases):
    @pytest.fixture(params=[*OTHERS, *(f"django_{each}" for each in databases)])
    def store_url(request, monkeypatch):
        url = request.getfixturevalue(f"{request.param.removeprefix('django_')}_url")
        if request.param in OTHERS:
            yield url
            return
        from tests.support.django import as_any_store, django_database

        as_any_store(monkeypatch)
        with django_database(url) as alias:
            yield f"django://{alias}"

    return store_url
