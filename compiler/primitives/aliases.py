"""Primitives that pass a value on and only steer its gradient."""

from ..ir import Kind, Node, Primitive, Type, require
from ..loops.elements import Element, Indices
from .shapes import lifted
from .sources import or_zeros


def _overwrite_type(new: Node, old: Node) -> Type:
    require(new.type == old.type, "the two values differ in type")
    return new.type


identity = Primitive("identity", Kind.ALIAS, infer=lambda x: x.type, numpy=lambda x: x, jvp=lambda node, dx: dx)

stop_gradient = Primitive("stop_gradient", Kind.ALIAS, infer=lambda x: x.type, numpy=lambda x: x)

# The value of `new` with the history of `old`: an update that autodiff is not to see.
overwrite = Primitive(
    "overwrite", Kind.ALIAS, infer=_overwrite_type, numpy=lambda new, old: new, jvp=lambda node, dnew, dold: dold
)

# A copy of the value that the user has been given to write to.
exported = Primitive("exported", Kind.ALIAS, infer=lambda x: x.type, numpy=lambda x: x, jvp=lambda node, dx: dx)

# The first operand, with the second counted among what it is computed from.
alongside = Primitive("alongside", Kind.ALIAS, infer=lambda x, other: x.type, numpy=lambda x, other: x)

# The first operand, which the user wrote as an operation on the others.
spelled = Primitive(
    "spelled", Kind.ALIAS, infer=lambda x, *_, **__: x.type, numpy=lambda x, *_, **__: x, jvp=lambda node, dx, *_: dx
)

# Marks where a user's derivative rule reads a value from outside the graph that is being differentiated.
outer = Primitive("outer", Kind.ALIAS, infer=lambda x: x.type, numpy=lambda x: x, jvp=lambda node, dx: dx)

# The value on another device, which only those who record the graph care about. A gradient goes back to the `source`.
to: Primitive = Primitive(
    "to",
    Kind.ALIAS,
    infer=lambda x, devices, source: x.type,
    numpy=lambda x, devices, source: x,
    jvp=lambda node, dx: to(dx, **node.params),
    transpose=lambda node, g, position: to(g, devices=node.params["source"], source=node.params["devices"]),
)


def _same_element(node: Node, index: Indices) -> Element:
    return (yield node.inputs[0], index)


# Outlasts the passes, which therefore cannot merge what is computed from it with what is computed from its operand.
barrier = Primitive(
    "barrier", Kind.VIEW, infer=lambda x: x.type, numpy=lambda x: x, jvp=lambda node, dx: dx, element=_same_element
)

# The first operand, which an exporter may write as one operator on the others. Under `vmap` it no longer is that.
composite = Primitive(
    "composite",
    Kind.SELECT,
    infer=lambda x, *_, **__: x.type,
    numpy=lambda x, *_, **__: x,
    jvp=lambda node, dx, *_: or_zeros(dx, node),
    batch=lambda node, *operands: lifted(node, operands)[0],
)
