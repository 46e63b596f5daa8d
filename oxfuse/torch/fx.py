"""Records an FX graph of ATen's operators, by the table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_map_only
from torch.utils._sympy import functions

from oxfuse import ops
from oxfuse.errors import ShapeRule, UnsupportedOperator
from oxfuse.frontend.snapshots import shared_copy
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Expr, Shape
from oxfuse.graph.model import Origin
from oxfuse.ops.array import Array
from oxfuse.torch.aten.strided import STRIDED, Strided
from oxfuse.torch.aten.table import DECOMPOSITIONS, Operator, Result, apply, names_of, no_rule, rule_for
from oxfuse.torch.tensors import dense_strides, element_type, layout_of, on_host

aten = torch.ops.aten

_ARITHMETIC: dict[Any, Callable[[Any, Any], Dim]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: dims.maximum,
    functions.Min: dims.minimum,
}
# Dynamo's guards, or our own, check the same.
_CHECKS = {
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range_for_size.default,
}
ASSERTIONS = {aten._assert_async.default, aten._assert_async.msg, aten._linalg_check_errors.default}
"""They check elements, and nothing reads their results."""


class Symbols:
    """What each of PyTorch's symbols stands for: a number, or a symbol of ours."""

    def __init__(self, values: Mapping[sympy.Symbol, Dim]) -> None:
        self.values = values
        self._dim = cache(self._converted)

    def dim(self, size: int | torch.SymInt) -> Dim:
        return size if isinstance(size, int) else self._dim(size.node.expr)

    def shape(self, sizes: Sequence[int | torch.SymInt]) -> Shape:
        return tuple(map(self.dim, sizes))

    def _converted(self, expression: sympy.Expr) -> Dim:
        if not expression.free_symbols <= self.values.keys():
            raise UnsupportedOperator(
                "a compiled graph cannot take a number or a size from a tensor's elements", operators=()
            )
        if dims.is_static(self.values[each] for each in expression.free_symbols):
            return int(
                expression.xreplace({key: sympy.Integer(self.values[key]) for key in expression.free_symbols})
            )
        if expression.is_Symbol:
            return self.values[expression]
        if type(expression) not in _ARITHMETIC or not all(each.is_integer for each in expression.args):
            raise ShapeRule(f"the size {expression} cannot stay symbolic")
        return reduce(_ARITHMETIC[type(expression)], map(self._dim, expression.args))


def decompositions() -> dict[Operator, Callable[..., Any]]:
    """The table's, by overload, as AOTAutograd and `torch.export` take them."""
    found = {}
    for name, function in DECOMPOSITIONS.items():
        packet, _, overload = name.partition(".")
        every = getattr(aten, packet)
        for each in (getattr(every, one) for one in ([overload] if overload else every.overloads())):
            if not (each._schema.is_mutable or rule_for(each)) and torch._C._dispatch_has_kernel(each.name()):
                found[each] = function
    return found


def check_rules(module: GraphModule) -> None:
    """One error for all that is missing."""
    calls = [node for node in module.graph.nodes if node.op == "call_function" and _is_of_tensors(node)]
    if missing := [
        node.target
        for node in calls
        if not (isinstance(node.target, torch._ops.OpOverload) and rule_for(node.target))
    ]:
        raise no_rule(missing)


def _is_of_tensors(node: Node) -> bool:
    on_numbers = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return isinstance(node.target, torch._ops.OperatorBase) and not on_numbers and node.target not in _CHECKS


def constant(tensor: torch.Tensor) -> Array:
    """Equal tensors share one copy, and so one packed form."""
    return ops.constant(shared_copy(on_host(tensor)))


def recorded(
    module: GraphModule, inputs: Sequence[Any], symbols: Symbols, key: Callable[[], Array]
) -> dict[Node, Any]:
    """The value of each node, given those of the placeholders."""
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for position, node in enumerate(module.graph.nodes):
        if node.op == "get_attr":
            values[node] = constant(operator.attrgetter(node.target)(module))
        elif node.op == "call_function" and node.target not in _CHECKS:
            with ops.recorder().recording(Origin(node.name, str(node.target)), (position,)):
                values[node] = _called(node, values, symbols, key)
    return values


def _called(node: Node, values: Mapping[Node, Any], symbols: Symbols, key: Callable[[], Array]) -> Any:
    expected = node.meta.get("val")
    if isinstance(expected, torch.SymInt | int):
        return symbols.dim(expected)
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    if _is_of_tensors(node):
        if names_of(node.target)[1] in STRIDED:
            args = _strided(node.args[0], values, symbols), *args[1:]
        result = tree_map_only(
            torch.Tensor, lambda y: Result(element_type(y.dtype), symbols.shape(y.shape)), expected
        )
        return apply(node.target, args, kwargs, result, key)
    if node.target is operator.getitem:
        return args[0][args[1]]
    if isinstance(expected, torch.SymBool) and all(user.target in _CHECKS for user in node.users):
        return None
    if any(isinstance(x, Array) for x in args):
        raise no_rule([node.target])
    # Python's own arithmetic on floats, which needs the sizes as numbers.
    return node.target(*tree_map_only(Expr, int, args), **kwargs)


def base_of(node: Node) -> Node:
    """The node whose memory this one is a view of, if its type and sign are the same."""
    source = node.args[0] if node.target is operator.getitem else node
    if not getattr(source.target, "is_view", False):
        return node
    base = source.args[0]
    kinds = {(x.dtype, x.is_conj(), x.is_neg()) for x in (node.meta["val"], base.meta["val"])}
    return base_of(base) if len(kinds) == 1 else node


def _strided(node: Node, values: Mapping[Node, Any], symbols: Symbols) -> Strided:
    """A tensor, as a part of the memory that it views."""

    def geometry(x: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...], Dim]:
        shape, strides = (tuple(map(int, symbols.shape(sizes))) for sizes in (x.shape, x.stride()))
        return shape, strides, symbols.dim(x.storage_offset())

    base = base_of(node)
    shape, strides, start = geometry(base.meta["val"])
    if strides != dense_strides(shape, strides):
        raise UnsupportedOperator(
            "a compiled graph cannot address the memory of a tensor with gaps", operators=()
        )
    memory = layout_of(shape, strides).written(values[base])
    return Strided(ops.reshape(memory, memory.size), start, *geometry(node.meta["val"]))
