"""The README's examples run, links lead somewhere, and the manual has every name and option."""

import inspect
import re

import pytest
from manual import BLOCK, ROOT, USER_PAGES, run_examples

import achar

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("fuzz/*.md")]


def test_the_examples_of_the_readme_run(tmp_path):
    run_examples(ROOT / "README.md", tmp_path)
    assert sorted(achar.load(tmp_path / "published")) == ["bias", "weight"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_links_every_user_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in USER_PAGES if f"(docs/{page.name})" not in readme] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    assert set(achar.__all__) - set(re.findall(r"`(\w+)[`(]", reference)) == set()


@pytest.mark.parametrize(
    ("name", "page"), [("Run", "run.md"), ("save", "saving.md"), ("load", "saving.md")]
)
def test_each_keyword_is_in_a_table(name, page):
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    parameters = inspect.signature(getattr(achar, name)).parameters.values()
    keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert keywords and keywords <= set(re.findall(r"`(\w+)", " ".join(first_cells)))


def test_the_commands_page_has_every_option(command):
    page = (ROOT / "docs/command.md").read_text()
    names = re.findall(r"^  (\w+)  ", command("--help").stdout, re.MULTILINE)
    helps = "".join(command(name, "--help").stdout for name in names)
    options = set(re.findall(r"^  (--[\w-]+)", helps, re.MULTILINE))
    assert options and options <= set(re.findall(r"--[\w-]+", page))
