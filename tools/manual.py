"""MkDocs hooks. The README becomes the first page, and the API reference is made from the names in each `__all__`.

Many public names are made as the package loads, such as `Tensor`'s methods, so reading its source would miss them.
mkdocstrings is given an outline of the loaded package instead: its signatures, and the docstrings that `help()` shows.
"""

import inspect
import re
import tempfile
import textwrap
from pathlib import Path
from types import FunctionType, MethodType

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

import nabla_lite

ROOT = Path(__file__).parent.parent
_outlines = tempfile.TemporaryDirectory()


def _modules(name, module):
    yield name, module
    for inner in module.__all__:
        if inspect.ismodule(member := getattr(module, inner)):
            yield from _modules(f"{name}.{inner}", member)


MODULES = dict(_modules("nabla_lite", nabla_lite))


def _parameters(function):
    """Without annotations, which name internal types."""

    def plain(parameter):
        default = parameter.default
        is_literal = default is parameter.empty or isinstance(default, int | float | str | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=default if is_literal else ...)

    signature = inspect.signature(function)
    return str(inspect.Signature(list(map(plain, signature.parameters.values())))).replace("=Ellipsis", "=...")


def _text(thing):
    fenced = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", inspect.getdoc(thing), flags=re.M)
    return f"    {fenced!r}\n"


def _is_public(kind):
    return any(getattr(module, kind.__name__, None) is kind for module in MODULES.values())


def _class_outline(name, kind):
    """It leaves out what a public base has shown already."""
    bases = list(filter(_is_public, kind.__mro__[1:]))[:1]
    own = (x for x in dir(kind) if x == "forward" or not (x[0] == "_" or any(hasattr(base, x) for base in bases)))
    members = ((x, getattr(kind, x)) for x in own)
    body = "".join(_outline(x, y) for x, y in members if isinstance(y, FunctionType | MethodType | property))
    if inspect.isfunction(kind.__init__):
        body += f"def __init__{_parameters(kind.__init__)}: ...\n"
    return f"class {name}({''.join(x.__name__ for x in bases)}):\n{_text(kind)}{textwrap.indent(body, '    ')}"


def _outline(name, thing):
    if isinstance(thing, property):
        return f"@property\ndef {name}(self):\n{_text(thing)}"
    if inspect.isroutine(thing):
        return f"def {name}{_parameters(thing)}:\n{_text(thing)}"
    kind = thing if inspect.isclass(thing) else type(thing)
    if kind.__module__.startswith("nabla_lite"):
        return _class_outline(name, kind)
    return f"{name} = ...\n{f'`{thing!r}`'!r}\n"


@event_priority(1)  # before mkdocstrings reads its paths
def on_config(config):
    for name, module in MODULES.items():
        members = ((x, getattr(module, x)) for x in module.__all__)
        outlines = (_outline(*member) for member in members if not inspect.ismodule(member[1]))
        (folder := Path(_outlines.name, *name.split("."))).mkdir(exist_ok=True)
        (folder / "__init__.py").write_text("\n".join([repr(module.__doc__), *outlines]), "utf-8")
    config.plugins["mkdocstrings"].config.handlers["python"]["paths"] = [_outlines.name]
    config.nav.append({"API reference": [{name: f"reference/{name}.md"} for name in MODULES]})


def on_files(files, config):
    readme = re.sub(r"\]\(docs/", "](", (ROOT / "README.md").read_text("utf-8"))
    files.append(File.generated(config, "index.md", content=readme))
    for name in MODULES:
        files.append(File.generated(config, f"reference/{name}.md", content=f"# {name}\n\n::: {name}\n"))
