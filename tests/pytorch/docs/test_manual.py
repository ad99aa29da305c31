"""The README's and the guide's examples run as they stand, and all links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import achar

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_examples_run(page, run_script, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    ran = set()
    for language, text in BLOCK.findall((ROOT / page).read_text()):
        if language == "python":
            run_script(text)
        elif language == "console":
            for line in re.findall(r"^\$ (.*)", text, re.MULTILINE):
                subprocess.run(line, shell=True, cwd=tmp_path, check=True)
        ran.add(language)
    assert {"python", "console"} <= ran
    if page == "docs/guide.md":
        for weights in "half.safetensors", "small":
            assert sorted(achar.load(tmp_path / weights)) == ["bias", "weight"]
        assert sorted(achar.load(tmp_path / "published")) == ["1.bias", "1.weight"]
        (group,) = achar.load(tmp_path / "clean.pt")["optimizer"]["param_groups"]
        assert group["param_names"] == ["weight", "bias"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    assert set(achar.__all__) - set(re.findall(r"`(\w+)[`(]", reference)) == set()
