"""The guard on calls whose work is done in Python, which a trace would do once and never again."""

from .modes import modes
from .origins import users_line


def require_untraced(doing: str) -> None:
    if modes.trace is not None:
        raise RuntimeError(
            f"{doing} at {users_line()} is inside a traced function, so it would happen once and not at each call. "
            "Call it outside the function that nb.jit, nb.vmap or nb.scan traces."
        )
