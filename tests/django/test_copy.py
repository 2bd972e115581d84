"""`haspassed manage`, from and to a django:// store."""

import runpy

from tests.cli.test_manage_store import APP, rows
from tests.support.django import django_database


def test_a_store_is_copied_in_and_out(command_line, postgresql_url, sqlite_url, tmp_path, monkeypatch):
    def manage(store, *words):
        monkeypatch.setenv("STORE", store)
        return command_line("manage", "app:policies", *words)

    (tmp_path / "app.py").write_text(APP)
    monkeypatch.setenv("STORE", sqlite_url)
    runpy.run_path("app.py")["expire"].start_many_sync(["a", "b"], days=1)
    with django_database(postgresql_url) as alias:
        store = f"django://{alias}"
        for done in (
            manage(sqlite_url, "copy", store),
            manage(store, "pause", "expiry"),
            manage(store, "migrate"),
            manage(store, "copy", "sqlite:///again.db"),
        ):
            assert done.returncode == 0, done.stderr
        assert "sqlmigrate" in manage(store, "sql").stderr
    copied = rows("sqlite:///again.db")
    assert (copied | {"haspassed_progress": 0}, len(copied["haspassed_work"])) == (
        rows(postgresql_url) | {"haspassed_progress": 0},
        2,
    )
