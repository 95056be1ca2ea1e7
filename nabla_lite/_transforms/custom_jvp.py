"""Functions whose forward derivative is the user's own rule. Reverse mode is that rule transposed."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .. import tree
from .._array.creation import zeros_like
from .._tracing import record
from .._tracing.floats import TracedFloat
from ..compiler import primitives as p
from ..compiler.ir import INEXACT
from .custom import Arguments, with_rule
from .derivatives import vjp
from .region import Pytree


class custom_jvp:  # noqa: N801 - JAX's name
    """Decorates a function whose derivative `defjvp` or `defjvps` gives, for both modes and every order.

    The arguments at `nondiff_argnums` may be anything. The others are tensors, or pytrees of them.
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._function, self._nondiff = fun, sorted(nondiff_argnums)
        self._rule: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """`jvp(*nondiff_args, primals, tangents)` returns the value and its tangent, which is linear in `tangents`."""
        self._rule = jvp
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """A rule `jvp(tangent, value, *primals)` for each argument's share of the tangent, or None for no share."""
        if self._nondiff:
            raise TypeError("custom_jvp: defjvps cannot be used with nondiff_argnums; use defjvp")

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            value = self(*primals)
            shares = [jvp(tangent, value, *primals) for jvp, tangent in zip(jvps, tangents, strict=True) if jvp]
            return value, functools.reduce(
                functools.partial(tree.map, operator.add), shares, tree.map(zeros_like, value)
            )

        self._rule = rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (rule := self._rule) is None:
            raise AttributeError("custom_jvp: call defjvp(rule) before the function itself")
        given = Arguments("custom_jvp", self._function, self._nondiff, args, kwargs)
        # The graph keeps the rules, so they must hold nothing that belongs to this trace.
        fixed = tree.map(lambda x: float(x) if type(x) is TracedFloat else x, tuple(given.fixed.values()))

        def forward(primals: Any, value: Any, tangents: Any) -> Any:
            pair, wanted = rule(*fixed, primals, tangents), Pytree.of(value)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"custom_jvp: the rule must return a pair (value, tangent), not {type(pair).__name__}")
            found = Pytree.of(wanted.ordered(pair[1]))
            if found.layout != wanted.layout or [x.shape for x in found.nodes] != [x.shape for x in wanted.nodes]:
                raise TypeError(f"custom_jvp: the rule gave a tangent {found} for the value {wanted}")
            pairs = zip(found.nodes, wanted.nodes, strict=True)
            return wanted.results([p.convert(x, y.dtype) if y.dtype.kind in INEXACT else y for x, y in pairs])

        def backward(primals: Any, value: Any, cotangent: Any) -> Any:
            own = Pytree.of(primals)
            zeros = [record(p.full_like(x, 0)) for x in own.nodes]
            floats = [n for n, x in enumerate(own.nodes) if x.dtype.kind in INEXACT]

            def placed(tangents: Sequence[Any]) -> Any:
                return own.holding([dict(zip(floats, tangents, strict=True)).get(n, x) for n, x in enumerate(zeros)])

            _, pullback = vjp(lambda *tangents: forward(primals, value, placed(tangents)), *(zeros[n] for n in floats))
            return placed(pullback(cotangent))

        if not given.need_derivatives:
            return given.plain(*given.others)
        return with_rule("custom_jvp", given.plain, given.others, backward, forward)
