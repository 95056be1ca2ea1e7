"""Einstein's notation. A letter labels an axis, and so does a count from the end of an ellipsis."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from .._tracing import Tensor
from .contraction import Labels, Term, contract
from .operands import TensorLike, promoted

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _EquationError(Exception):
    """What is wrong, for `einsum` to report with the equation and the shapes."""


def _parsed(subscripts: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and the letters after."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise _EquationError(f"{subscripts!r} is not letters with at most one ellipsis")
    return match[1], bool(match[2]), match[3]


def _input_labels(subscripts: str, rank: int) -> Labels:
    before, has_ellipsis, after = _parsed(subscripts)
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise _EquationError(f"{subscripts!r} does not name the {rank} axes of its operand")
    return (*before, *range(-unnamed, 0), *after)


def _output_labels(subscripts: str | None, terms: Sequence[Term]) -> Labels:
    """As in PyTorch, an ellipsis that the output leaves out is summed over."""
    uses = Counter(label for term in terms for label in term.labels)
    unnamed = sorted(label for label in uses if isinstance(label, int))
    if subscripts is None:
        return (*unnamed, *sorted(label for label in uses if isinstance(label, str) and uses[label] == 1))
    before, has_ellipsis, after = _parsed(subscripts)
    for letter, count in Counter(before + after).items():
        if count > 1 or letter not in uses:
            raise _EquationError(f"the output's {letter!r} is {'repeated' if count > 1 else 'in no operand'}")
    return (*before, *(unnamed if has_ellipsis else ()), *after)


def _check_lengths(terms: Sequence[Term]) -> None:
    """A length of 1 broadcasts between operands, but not within one."""
    overall: dict[Hashable, int] = {}
    for node, labels in terms:
        own: dict[Hashable, int] = {}
        for label, length in zip(labels, node.shape, strict=True):
            for known in (own, overall) if length != 1 else (own,):
                if known.setdefault(label, length) != length:
                    shown = label if isinstance(label, str) else "..."
                    raise _EquationError(f"{known[label]} meets {length} at {shown!r}")


def einsum(equation: str, /, *operands: TensorLike) -> Tensor:
    """Multiply the operands, and sum over the letters that are not in the output, as in `"ij,jk->ik"`.

    Without `->`, the output is the ellipsis and then the letters that appear once, in alphabetical order.

    >>> nb.einsum("ij,j->i", nb.ones(2, 3), nb.arange(3.0)).tolist()
    [3.0, 3.0]
    """
    if not isinstance(equation, str):
        raise TypeError(f'einsum: the first argument is an equation such as "ij,jk->ik", not {type(equation).__name__}')
    nodes = promoted(operands)
    left, arrow, right = "".join(equation.split()).partition("->")
    inputs = left.split(",")
    try:
        if len(inputs) != len(nodes):
            raise _EquationError(f"it has subscripts for {len(inputs)} operands, and {len(nodes)} were given")
        terms = [Term(node, _input_labels(text, node.ndim)) for text, node in zip(inputs, nodes, strict=True)]
        _check_lengths(terms)
        output = _output_labels(right if arrow else None, terms)
    except _EquationError as reason:
        shapes = " and ".join(str(node.shape) for node in nodes)
        raise ValueError(f"einsum: {equation!r} does not fit shapes {shapes or '()'}, because {reason}") from None
    return contract("einsum", terms, output)
