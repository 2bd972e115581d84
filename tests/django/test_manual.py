"""docs/how-to/use-django.md, written out as a project over the example's models."""

import re
import shutil

from tests.django.conftest import LIBRARY
from tests.test_docs import ROOT, blocks

TASKS = """
from types import SimpleNamespace
sent, outages = [], []

def delay(*words):
    if outages:
        raise outages.pop()
    sent.append(tuple(map(str, words)))

send_reminder, send_digest, sync_catalogue = (
    SimpleNamespace(delay=lambda *given, name=name: delay(name, *given))
    for name in ("reminder", "digest", "catalogue")
)
"""
MORE_TESTS = """
from django.contrib.sessions.models import Session
from haspassed.testing import HandlerFailed
from lending.tasks import outages, sent
from lending.timers import remind, forgive

class MovedOverTest(TestCase):
    def test_each_runs_when_it_did(self):
        sent.clear()
        Session.objects.create(expire_date="2027-03-01T00:00Z")
        with FakeClock(library, start="2027-03-01T03:00:00Z", patch_time=True) as clock:
            remind.start_sync("17", hours=1)
            clock.outage_sync(hours=5)
        week = "2027-02-22 07:30:00+00:00", "2027-03-01 07:30:00+00:00"
        reminder = "reminder", "17", "library/reminder/17/2027-03-01T04:00:00Z"
        self.assertEqual(sent, [reminder, ("catalogue",), ("digest", *week)])
        self.assertFalse(Session.objects.exists())

    def test_no_job_is_lost_while_celerys_broker_is_down(self):
        sent.clear()
        outages.append(ConnectionError())
        with FakeClock(library, start="2027-03-02T07:00:00Z") as clock:
            forgive.start_sync("17", hours=1)
            with self.assertRaises(HandlerFailed):
                clock.advance_sync(hours=1)
            clock.advance_sync(hours=1)
        self.assertEqual([job[:2] for job in sent], [("reminder", "17")])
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
    assert "Ran 3 tests" in library.run(library.manage_py[0], "manage.py", "test", "lending")
