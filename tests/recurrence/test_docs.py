import doctest
import re
from pathlib import Path

from haspassed.recurrence import Recurrence, ambiguity_of

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/recurrences.md"


def test_the_examples_on_the_reference_page_run():
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(examples, {}, PAGE.name, str(PAGE), 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > 0
    assert failed == 0


def test_the_declarations_in_the_table_of_forms_parse():
    table = PAGE.read_text("utf-8").partition("## Forms")[2].partition("\n## ")[0]
    cells = re.findall(r"^\|[^|]*\|([^|]*)\|", table, re.MULTILINE)
    assert len({Recurrence.parse(text) for text in re.findall("`(.*?)`", "".join(cells))}) > 10


def test_the_declarations_for_other_tools_parse_with_no_warning():
    table = PAGE.read_text("utf-8").partition("## Coming from another tool")[2].partition("\n## ")[0]
    cells = re.findall(r"^\|[^|]*\|([^|]*)\|", table, re.MULTILINE)
    declared = [Recurrence.parse(text) for text in re.findall("`(.*?)`", "".join(cells))]
    assert len(declared) > 5
    assert not any(map(ambiguity_of, declared))
