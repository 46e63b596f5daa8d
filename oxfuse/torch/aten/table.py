"""The table from ATen's operators to our vocabulary, which eager and compiled programs share.

A rule is a function with the operator's arguments in order. Tensors arrive as Arrays, and defaults are
filled in. Besides keywords of the operator it may ask for `result`, the `Result` that PyTorch expects (or a
list of them), and for `key`, to draw with. What it returns is rounded and reshaped to that result.

Only functional operators have rules: the forms that work in place or take `out` follow from them.
Users store digests of the results, so no arithmetic in a rule may be changed or reordered.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import torch
from torch.utils._pytree import tree_map_only

from oxfuse import ops
from oxfuse.errors import UnsupportedOperator
from oxfuse.graph.dims import Expr, Shape
from oxfuse.graph.dtypes import BOOL, COMPLEX, FLOAT32, NARROW_FLOATS, UINT8, DType
from oxfuse.ops.array import Array
from oxfuse.torch.tensors import element_type, torch_type

Function = TypeVar("Function", bound=Callable[..., Any])
Operator: TypeAlias = Any
"""One overload, such as `torch.ops.aten.add.Tensor`."""

Scalar: TypeAlias = Any
"""A Python number, or a symbolic size. Each new value compiles again."""
Varying: TypeAlias = Annotated[Array, "a number"]
"""A number that may change at each call, such as a learning rate. It comes as an array of its own type."""
AsIs: TypeAlias = Annotated[Array, "not promoted"]
"""A tensor, such as a mask, that a pointwise rule gets in its own type."""

# Keywords that `result` accounts for, or that say only where a result lies.
_SETTLED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
_NUMBERS = bool, int, float, complex, Expr


class Result(NamedTuple):
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    parameters: Mapping[str, Any]
    """The annotation of each."""
    native: bool
    """Whether PyTorch's own kernel is exact by nature, so that only a compiled graph needs the rule."""
    pointwise: bool
    widens: bool
    one_type: bool

    def _annotation(self, parameter: int | str) -> Any:
        name = (
            dict(enumerate(self.parameters)).get(parameter, "") if isinstance(parameter, int) else parameter
        )
        return self.parameters.get(name)

    def takes_array(self, parameter: int | str) -> bool:
        """Whether a number that is given for this parameter becomes an array."""
        return self._annotation(parameter) in (Array, Array | None, Varying, Sequence[Varying])

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        given = dict(zip(self.parameters, args)) | dict(kwargs)
        if self.one_type and len(types := {x.dtype.name for x in args if isinstance(x, Array)}) > 1:
            raise RuntimeError(f"expected all tensors to have the same dtype, but got {sorted(types)}")
        operands = {name: self._operand(name, x, result) for name, x in given.items()}
        if "result" in self.parameters:
            operands["result"] = result
        found = self.function(**operands)
        return fitted(ops.broadcast_to(found, result.shape) if self.pointwise else found, result)

    def _operand(self, name: str, x: Any, result: Any) -> Any:
        if self.pointwise and x is not None and self.parameters[name] in (Array, Array | None):
            return converted(x, UINT8 if result.dtype == BOOL else computing_type(result.dtype))
        if self.takes_array(name):
            x = tree_map_only(_NUMBERS, as_number, x)
        return tree_map_only(Array, widened, x) if self.widens else x


RULES: dict[str, Rule] = {}
"""By an operator's name, as `add`, or that of one overload, as `max.dim`."""
NATIVE: set[str] = set()
"""Further operators that are exact by nature, and that no compiled graph holds."""
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
"""Functions that write an operator with others, on PyTorch's tensors."""


def rule(
    *names: str,
    native: bool = False,
    pointwise: bool = False,
    widens: bool | None = None,
    one_type: bool = False,
) -> Callable[[Function], Function]:
    """Unless it is `native`, a rule gets narrow floats in float32 (rule 10).

    If it is `pointwise`, whatever it annotates as an Array comes in the type in which the result is computed.
    With `one_type`, tensors of different types are refused, as PyTorch's kernels refuse them.
    """

    def register(function: Function) -> Function:
        signature = inspect.signature(function, eval_str=True)
        parameters = {name: each.annotation for name, each in signature.parameters.items()}
        made = Rule(
            function, parameters, native, pointwise, not native if widens is None else widens, one_type
        )
        RULES.update(dict.fromkeys(names, made))
        return function

    return register


def pointwise(*names: str, native: bool = False) -> Callable[[Function], Function]:
    return rule(*names, native=native, pointwise=True)


def decomposition(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def names_of(operator: Operator) -> tuple[str, str]:
    """That of the overload, and that of the operator. Only ATen's go without their namespace."""
    overload = str(operator).removeprefix("aten.")
    return overload, overload.rpartition(".")[0]


def entry(table: Mapping[str, Any], operator: Operator) -> Any:
    overload, name = names_of(operator)
    return table.get(overload) or table.get(name)


@cache
def rule_for(operator: Operator) -> Rule | None:
    """None also for an overload with an argument that the rule lacks."""
    found: Rule | None = entry(RULES, operator)
    if found is None or operator._schema.is_mutable:
        return None
    arguments = operator._schema.arguments
    positions = sum(not each.kwarg_only for each in arguments)
    keywords = {each.name for each in arguments if each.kwarg_only} - _SETTLED
    own = found.parameters.keys() - {"result", "key"}
    return found if positions + len(keywords) <= len(own) and keywords <= own else None


def no_rule(operators: Iterable[Operator]) -> UnsupportedOperator:
    names = tuple(dict.fromkeys(map(str, operators)))
    return UnsupportedOperator(
        f"oxfuse has no rule for {', '.join(names)}, and PyTorch's bits may differ between machines",
        operators=names,
    )


def apply(
    operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, key: Callable[[], Array]
) -> Any:
    """Record an operator. `result` is None where PyTorch cannot tell it without computing."""
    if (found := rule_for(operator)) is None:
        raise no_rule([operator])
    positional, keywords = list(args), {}
    for argument in operator._schema.arguments[len(args) :]:
        value = kwargs.get(argument.name, argument.default_value)
        if not argument.kwarg_only:
            positional.append(value)
        elif argument.name in found.parameters:
            keywords[argument.name] = value
    if "key" in found.parameters:
        keywords["key"] = key()
    return found(positional, keywords, result)


def only_wanted(mask: Sequence[bool], *gradients: Array) -> list[Array | None]:
    """The results of a backward operator that has an `output_mask`."""
    return [g if wanted else None for wanted, g in zip(mask, gradients)]


def computing_type(dtype: DType) -> DType:
    return FLOAT32 if dtype.itemsize < 4 and dtype in NARROW_FLOATS else dtype


def widened(x: Array) -> Array:
    return x if isinstance(x, ops.Number) else ops.astype(x, computing_type(x.dtype))


def as_number(x: Scalar) -> Array:
    """In the 64 bits that Python holds it in."""
    dtype = {bool: "bool", float: "float64", complex: "complex128"}.get(type(x), "int64")
    return ops.Number(ops.asarray(x, "uint64" if type(x) is int and x >= 2**63 else dtype).value)


def converted(x: Array | Scalar, dtype: DType) -> Array:
    """As PyTorch converts: integers wrap, and a real type drops the imaginary part."""
    if type(x) is not Array and computing_type(dtype) != dtype:
        x = converted(x, FLOAT32)  # As in the operators that stay with PyTorch, such as `full`.
    x = Array((x if isinstance(x, Array) else as_number(x)).value)
    return ops.astype(
        ops.real(x) if x.dtype in COMPLEX and dtype not in COMPLEX and dtype != BOOL else x, dtype
    )


def fitted(found: Any, result: Any) -> Any:
    if result is None or found is None:
        return found
    if isinstance(result, Result):
        y = converted(found, result.dtype)
        return y if y.shape == result.shape else ops.reshape(y, result.shape)
    return [None if each is None else fitted(y, each) for y, each in zip(found, result, strict=True)]


def common_type(a: Array, b: Array) -> DType:
    """As `torch.result_type`: tensors with axes outrank those without, and those outrank numbers."""

    def stand_in(x: Array) -> Any:
        if isinstance(x, ops.Number):
            return x.dtype.type(0).item()
        return torch.empty((1,) * min(x.ndim, 1), dtype=torch_type(x.dtype), device="meta")

    return element_type(torch.result_type(stand_in(a), stand_in(b)))
