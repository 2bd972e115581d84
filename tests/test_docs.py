"""The code in the manual runs, its commands parse, and its links lead somewhere."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import pytest

from haspassed import Subscriber
from haspassed.cli import haspassed
from haspassed.testing import FakeClock

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = [ROOT / "examples/README.md", *sorted(ROOT.glob("examples/*/README.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def with_blocks(language, but=None):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language) and page.name != but], ids=name_of
    )


@with_blocks("python", but="use-django.md")  # which is a project: see tests/django/test_manual.py
async def test_python_runs(page, request, tmp_path, monkeypatch, capsys):
    """A page is one module. Its awaits run under a fake clock. Then its tests run, or else days pass."""
    monkeypatch.chdir(tmp_path)
    names = {}
    codes = [
        compile(text, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) for text in blocks(page, "python")
    ]
    awaiting = [code for code in codes if code.co_flags & inspect.CO_COROUTINE]
    for code in codes:
        if code not in awaiting:
            exec(code, names)
    subscribers = [value for value in names.values() if isinstance(value, Subscriber)]
    tests = [value for name, value in names.items() if name.startswith("test_")]
    async with FakeClock(*subscribers, start="2027-03-25T15:00:00Z") as clock:
        for code in awaiting:
            await eval(code, names)
        if not tests:
            await clock.advance(days=6)
    for test in tests:
        capsys.readouterr()
        given = {mark.args[0]: mark.args[1][0] for mark in getattr(test, "pytestmark", ())}  # its first case
        wanted = inspect.signature(test).parameters
        outcome = test(*(given.get(name) or request.getfixturevalue(name) for name in wanted))
        if inspect.isawaitable(outcome):
            await outcome
    assert list(tmp_path.glob("*.db")) == []


@with_blocks("sh|bash|console")
def test_commands_have_real_flags(page):
    for line in "".join(blocks(page, "sh|bash|console")).replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True) if "haspassed " in line else []
        words = words[2:] if words[1:2] == ["manage.py"] else words
        if words and words[0].endswith("haspassed"):
            command = haspassed.commands[words[1]]
            if words[1] == "manage":
                [command] = [command.commands[word] for word in words[2:4] if word in command.commands]
            flags = {flag for option in command.params for flag in option.opts}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags, line
        elif target := re.match(r"make ([a-z-]+)", line):
            assert re.search(rf"^{target[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), line


@pytest.mark.parametrize("page", [*PAGES, *EXAMPLES], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], target


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / target).resolve() for target in re.findall(r"\]\(([^)#]*)", index.read_text())}
    assert set(PAGES) - listed == {ROOT / "README.md", index}


def test_the_architecture_has_a_row_for_every_package():
    table = (ROOT / "docs/reasons/architecture.md").read_text().partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    packages = {path.parent.name for path in ROOT.glob("src/haspassed/*/__init__.py")}
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == packages
