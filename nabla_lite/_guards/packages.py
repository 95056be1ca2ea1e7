"""Tells whose code an object is: ours or the standard library's, an installed package's, or the user's."""

import os
import site
import sys
import sysconfig
from collections import deque
from types import ModuleType
from typing import Any

import numpy as np

from .._tracing import Tensor
from .._tracing.origins import PACKAGE
from .attribute_reads import can_be_logged, own_getattribute
from .guards import ABSENT
from .logged import LoggedAttributes

CONTAINERS = (list, dict, set, deque)
INSTALLED = (
    *(sysconfig.get_path(name) for name in ("purelib", "platlib")),
    *site.getsitepackages(),
    site.USER_SITE or PACKAGE,
)
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_OURS = (PACKAGE, os.path.dirname(np.__file__) + os.sep)
LIBRARIES = (PACKAGE, *_STANDARD, *INSTALLED)
_NOWHERE = ModuleType("nowhere")


def has_no_settings(file: str) -> bool:
    """Whether it is ours, NumPy's or the standard library's. An installed package may well be the user's."""
    return file.startswith(_OURS) or (file.startswith(_STANDARD) and not file.startswith(INSTALLED))


def may_hold_settings(kind: Any) -> bool:
    """In another package, containers are mostly caches, and to look at a lazy proxy would wake it up."""
    is_proxy = any(
        "__class__" in vars(base) or own_getattribute(base) is not ABSENT
        for base in kind.__mro__
        if can_be_logged(base)
    )
    return not issubclass(kind, CONTAINERS) and not is_proxy


def file_of(module: ModuleType | None) -> str:
    """A built-in module counts as one of ours."""
    is_built_in = module is None or module.__name__ in sys.builtin_module_names
    return PACKAGE if is_built_in else vars(module).get("__file__") or ""


def package(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def is_logged(kind: type) -> bool:
    """Whether the trace notes each attribute that is read from its instances."""
    is_foreign = kind.__module__ == "argparse" or not has_no_settings(
        file_of(sys.modules.get(kind.__module__, _NOWHERE))
    )
    return is_foreign and can_be_logged(kind) and not issubclass(kind, Tensor | LoggedAttributes | type)
