"""docs/how-to/use-django.md, written out as a project over the example's models."""

import re
import shutil

from tests.django.conftest import LIBRARY
from tests.test_docs import ROOT, blocks

TASKS = """
from types import SimpleNamespace
sent = []
send_reminder, send_digest, sync_catalogue = (
    SimpleNamespace(delay=lambda *given, name=name: sent.append((name, *map(str, given))))
    for name in ("reminder", "digest", "catalogue")
)
"""
MORE_TESTS = """
from django.contrib.sessions.models import Session
from lending.tasks import sent
from lending.timers import remind

class MovedOverTest(TestCase):
    def test_each_runs_when_it_did(self):
        sent.clear()
        Session.objects.create(expire_date="2027-03-01T00:00Z")
        with FakeClock(library, start="2027-03-01T03:00:00Z", patch_time=True) as clock:
            remind.start_sync("17", hours=1)
            clock.outage_sync(hours=5)
        week = "2027-02-22 07:30:00+00:00", "2027-03-01 07:30:00+00:00"
        self.assertEqual(sent, [("reminder", "17"), ("catalogue",), ("digest", *week)])
        self.assertFalse(Session.objects.exists())
"""


def test_its_code_runs(library_on):
    library = library_on()
    app = library.folder / "lending"
    shutil.copytree(LIBRARY / "lending/migrations", app / "migrations")
    shutil.copy(LIBRARY / "lending/models.py", app)
    files = {"lending/__init__.py": "", "lending/tasks.py": TASKS}
    files["settings.py"] = (LIBRARY / "settings.py").read_text().replace('"haspassed.django",', "")
    files["urls.py"] = "urlpatterns = []"
    for block in blocks(ROOT / "docs/how-to/use-django.md", "python"):
        name = re.match(r"# (\S+)", block)[1]
        files[name] = files.get(name, "") + block
    files["lending/tests.py"] += MORE_TESTS
    files["manage.py"] = (LIBRARY / "manage.py").read_text()
    for name, text in files.items():
        (library.folder / name).write_text(text)
    assert "Ran 2 tests" in library.run(library.manage_py[0], "manage.py", "test", "lending")
