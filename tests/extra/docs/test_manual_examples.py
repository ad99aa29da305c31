"""The examples of the user pages run. That of the C API is built in test_c_library.py."""

import pytest
from manual import USER_PAGES, run_examples

WITHOUT_PYTHON = {"api.md", "c-api.md", "comparison.md", "performance.md"}


@pytest.mark.parametrize(
    "page", [page for page in USER_PAGES if page.name not in WITHOUT_PYTHON], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    run_examples(page, tmp_path)
