"""The docs' Python blocks run, and a text block after one is what it prints."""

import doctest
import inspect
import linecache
import re

import pytest
from helpers import ROOT

import nabla_lite as nb

ALL_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [x for x in ALL_PAGES if "```python" in x.read_text()], ids=lambda page: page.name)
def test_code_blocks(page, capsys, tmp_path, monkeypatch):
    """As if a page's blocks were one file, example.py."""
    monkeypatch.chdir(tmp_path)
    if "\nimport torch" in page.read_text():
        pytest.importorskip("torch")
    blocks = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text("".join(code for code, _ in blocks))
    linecache.clearcache()
    namespace, earlier = {"__name__": "example"}, ""
    for code, shown in blocks:
        exec(compile(earlier + code, "example.py", "exec"), namespace)
        earlier += "\n" * code.count("\n")
        assert shown in re.sub(r" +# .*", "", capsys.readouterr().out)


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in ALL_PAGES[1:])
    names = [
        *nb.__all__,
        *(name for x in (nb.distributed, nb.linalg, nb.fft, nb.special, nb.distributions) for name in x.__all__),
    ]
    assert [name for name in names if not re.search(rf"`(nb\.)?{name}[`(.]", text)] == []


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], anchor


def public(name, thing):
    """Each function, class, method and property under a public name, as (its name, it)."""
    if inspect.ismodule(thing):
        for inner in thing.__all__:
            yield from public(f"{name}.{inner}", getattr(thing, inner))
    elif thing is nb.cuda or getattr(thing, "__module__", "").startswith("nabla_lite"):
        yield name, thing
        for inner in dir(thing) if inspect.isclass(thing) or thing is nb.cuda else ():
            member = getattr(thing, inner) if inner[0] != "_" else None
            if inspect.isroutine(member) or isinstance(member, property):
                yield f"{name}.{inner}", member


def test_help_has_something_to_say_of_every_public_name():
    def text(thing):
        return thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)

    found = dict(public("nb", nb))
    assert {"nb.jit", "nb.Tensor.shape", "nb.nn.functional.relu", "nb.cuda.is_available"} < found.keys()
    assert [name for name, thing in found.items() if not text(thing)] == []


def test_the_examples_in_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for text, name in {thing.__doc__ or "": name for name, thing in public("nb", nb)}.items():
        runner.run(doctest.DocTestParser().get_doctest(text, {"nb": nb}, name, None, 0))
    assert (runner.failures, runner.tries > 20) == (0, True)
