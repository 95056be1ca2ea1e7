"""The docs' Python blocks run, and a text block after one is what it prints."""

import re

import pytest
from helpers import ROOT

import nabla_lite as nb

PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, capsys):
    namespace = {"nb": nb}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text(), re.DOTALL):
        exec(compile(code, page.name, "exec"), namespace)
        assert shown in re.sub(r" +# .*", "", capsys.readouterr().out)


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in nb.__all__ if not re.search(rf"`(nb\.)?{name}[`(.]", text)] == []
