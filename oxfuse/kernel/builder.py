"""Writes a kernel's SSA, one call for each instruction."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.errors import DuplicateName, ForeignValue, InvalidAttribute, VerifierFailure
from oxfuse.graph.dims import Dim, Expr
from oxfuse.graph.dtypes import BOOL, INT64
from oxfuse.graph.model import FrozenDict
from oxfuse.kernel.operands import Number, Operators, element_type, literal, operand_types
from oxfuse.kernel.ssa import Instruction, Kernel, Storage, Variable
from oxfuse.kernel.verify import result_type, verify


class _Handle:
    def __init__(self, builder: KernelBuilder, variable: Variable) -> None:
        self._builder, self.variable, self.dtype = builder, variable, variable.dtype


class Scalar(_Handle, Operators):
    """A number of each lane."""

    def _apply(self, op: str, *operands: Any, dtype: DTypeLike | None = None) -> Scalar:
        return self._builder.apply(op, *operands, dtype=dtype)


Operand: TypeAlias = Scalar | Number


class Pointer(_Handle):
    """A buffer. `buffer[i]` loads an element, and `buffer[i] = x` stores one."""

    __iter__ = None  # Python would otherwise load elements for ever.

    def load(self, index: Operand, mask: Operand | None = None) -> Scalar:
        """Where the mask is false, nothing is read and the result is zero."""
        k = self._builder
        masks = [] if mask is None else [k._operand(mask, BOOL)]
        return k._value("load", self.variable, k._operand(index, INT64), *masks)

    def __getitem__(self, index: Operand) -> Scalar:
        return self.load(index)

    def __setitem__(self, index: Operand, x: Operand) -> None:
        k = self._builder
        k._emit("store", self.variable, k._operand(index, INT64), k._operand(x, self.dtype))


class Accumulator(_Handle):
    """A variable of each lane. Its `value` can be read and assigned."""

    @property
    def value(self) -> Scalar:
        return self._builder._value("get", self.variable)

    @value.setter
    def value(self, x: Operand) -> None:
        self._builder._emit("set", self.variable, self._builder._operand(x, self.dtype))


def count(value: object, what: str, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InvalidAttribute(f"{what} must be an integer of at least {least}, not {value!r}")
    return int(value)


class KernelBuilder:
    """Builds what each lane does in a group of `lanes`. Indices are int64."""

    def __init__(self, name: str = "kernel", lanes: int = 1) -> None:
        self.name, self.lanes = name, count(lanes, "lanes", 1)
        self._parameters: dict[Variable, str] = {}
        self._extents: dict[Expr, Variable] = {}
        self._locals: dict[Variable, int] = {}
        self._bodies: list[list[Instruction]] = [[]]
        self._visible: set[Variable] = set()
        self._computed: ChainMap[Hashable, Scalar] = ChainMap()
        """Results that depend on nothing but their operands, so that each is written once."""

    def buffer(self, name: str, dtype: DTypeLike = "float32") -> Pointer:
        """The next parameter: an array that all groups share."""
        return Pointer(self, self._parameter(name, Storage.GLOBAL, dtype))

    def scalar(self, name: str, dtype: DTypeLike = "int64") -> Scalar:
        """The next parameter: a number."""
        return Scalar(self, self._parameter(name, Storage.SCALAR, dtype))

    def local(self, length: int, dtype: DTypeLike = "float32") -> Pointer:
        """Memory that the lanes of one group share. It starts uninitialized."""
        length, variable = count(length, "a local buffer's length", 1), self._declare(Storage.LOCAL, dtype)
        self._locals[variable] = length
        return Pointer(self, variable)

    def constant(self, number: Number, dtype: DTypeLike | None = None) -> Scalar:
        data = literal(number, dtype)
        return self._once((data.dtype, data.tobytes()), "constant", attribute=data[()])

    def extent(self, dim: Dim) -> Scalar:
        """A dimension: a constant, or an argument that a launch works out from its `sizes`."""
        if not isinstance(dim, Expr):
            return self.constant(as_index(dim))
        if dim not in self._extents:
            self._extents[dim] = self._declare(Storage.SCALAR, INT64)
        return Scalar(self, self._extents[dim])

    @property
    def lane(self) -> Scalar:
        return self._once("lane", "lane")

    @property
    def group(self) -> Scalar:
        return self._once("group", "group")

    @property
    def groups(self) -> Scalar:
        return self._once("groups", "groups")

    def apply(self, op: str, *operands: Operand, dtype: DTypeLike | None = None) -> Scalar:
        """An elementwise primitive. `dtype` is for "cast" and "bitcast"."""
        variables = [*map(self._operand, operands, operand_types(op, operands, dtype))]
        target = None if dtype is None else element_type(dtype)
        return self._once((op, str(target), *variables), op, *variables, attribute=target)

    def accumulator(self, first: Operand, dtype: DTypeLike | None = None) -> Accumulator:
        if isinstance(first, Scalar) and dtype is not None:
            first = first.astype(dtype)
        return Accumulator(self, self._value("accumulator", self._operand(first, dtype)).variable)

    def range(
        self, start: Operand, stop: Operand | None = None, step: Operand = 1
    ) -> AbstractContextManager[Scalar]:
        """`with k.range(...) as i` repeats its block. The bounds may differ by lane; the step is positive."""
        bounds = (0, start, step) if stop is None else (start, stop, step)
        return self._block("range", *(self._operand(x, INT64) for x in bounds))

    def when(self, condition: Operand) -> AbstractContextManager[None]:
        """`with k.when(...)` runs its block in the lanes where the condition holds."""
        return self._block("if", self._operand(condition, BOOL))

    def barrier(self) -> None:
        """Wait for the group's lanes, and see what they have stored."""
        self._emit("barrier")

    def reduce(self, op: str, x: Operand) -> Scalar:
        """The "sum", "mean", "prod", "max" or "min" of the lanes' values, as if they were an array."""
        return self._value("reduce", self._operand(x), attribute=op)

    def scan(self, op: str, x: Operand) -> Scalar:
        """This lane's element of the "cumulative_sum" or "cumulative_prod" of the lanes' values."""
        return self._value("scan", self._operand(x), attribute=op)

    def shuffle(self, x: Operand, lane: Operand) -> Scalar:
        """The value of `x` in another lane of the group."""
        return self._value("shuffle", self._operand(x), self._operand(lane, INT64))

    def finish(self, groups: Dim = 1) -> Kernel:
        """The verified kernel. `groups` is the grid of a launch that asks for no other."""
        if len(self._bodies) > 1:
            raise VerifierFailure("a kernel cannot be finished inside a `range` or `when`")
        kernel = Kernel(
            self.name,
            self.lanes,
            FrozenDict(self._parameters),
            FrozenDict({variable: dim for dim, variable in self._extents.items()}),
            FrozenDict(self._locals),
            tuple(self._bodies[0]),
            groups,
        )
        verify(kernel)
        return kernel

    def _declare(self, storage: Storage, dtype: DTypeLike) -> Variable:
        variable = Variable(storage, element_type(dtype))
        self._visible.add(variable)
        return variable

    def _parameter(self, name: str, storage: Storage, dtype: DTypeLike) -> Variable:
        if name in self._parameters.values():
            raise DuplicateName(f"two parameters are named `{name}`", name=name)
        variable = self._declare(storage, dtype)
        self._parameters[variable] = name
        return variable

    def _operand(self, x: Operand, dtype: DTypeLike | None = None) -> Variable:
        return (x if isinstance(x, _Handle) else self.constant(x, dtype)).variable

    def _instruction(self, op: str, *operands: Variable, attribute: Any = None) -> Instruction:
        if not self._visible.issuperset(operands):
            raise ForeignValue(
                f"{op} uses a value of another kernel, or of a block that has ended; "
                "an accumulator carries a value out of a block"
            )
        gives = result_type(op, operands, attribute)
        return Instruction(op, gives and self._declare(*gives), operands, attribute)

    def _emit(self, op: str, *operands: Variable, attribute: Any = None) -> Variable | None:
        instruction = self._instruction(op, *operands, attribute=attribute)
        self._bodies[-1].append(instruction)
        return instruction.result

    def _value(self, op: str, *operands: Variable, attribute: Any = None) -> Scalar:
        result = self._emit(op, *operands, attribute=attribute)
        assert result is not None
        return Scalar(self, result)

    def _once(self, key: Hashable, op: str, *operands: Variable, attribute: Any = None) -> Scalar:
        if key not in self._computed:
            self._computed[key] = self._value(op, *operands, attribute=attribute)
        return self._computed[key]

    @contextmanager
    def _block(self, op: str, *operands: Variable) -> Iterator[Any]:
        head = self._instruction(op, *operands)
        self._bodies.append([])
        self._computed = self._computed.new_child()
        try:
            yield None if head.result is None else Scalar(self, head.result)
        finally:
            body = tuple(self._bodies.pop())
            self._computed = self._computed.parents
            self._visible -= {instruction.result for instruction in (head, *body)}
        self._bodies[-1].append(replace(head, body=body))


def as_index(number: int) -> np.int64:
    """It wraps. Only the strides of an empty array can overflow, and nothing follows those."""
    return np.uint64(number % 2**64).astype(np.int64)
