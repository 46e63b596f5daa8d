"""The lazy tensor, and the call through which every operation on it is recorded."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.backends.protocol import Backend
from oxfuse.errors import ShapeRule, TypeRule
from oxfuse.frontend import trees
from oxfuse.frontend.lazy import fallback
from oxfuse.frontend.lazy.history import Call, Cell, Offset, worth_keeping
from oxfuse.frontend.lazy.plans import Prepared
from oxfuse.frontend.lazy.recipes import Numbered, Recording, record
from oxfuse.frontend.lazy.windows import Window, find_window
from oxfuse.graph import dims
from oxfuse.graph.dtypes import Data, DType, frozen
from oxfuse.graph.model import Value
from oxfuse.numerics._types import find_dtype
from oxfuse.ops.array import assignable
from oxfuse.ops.methods import ArrayMethods
from oxfuse.ops.names import function_named
from oxfuse.ops.numpy_calls import NumPyCall
from oxfuse.ops.recording import is_recording

DLPACK_HOST = 1, 0
# A window up to this size is copied out of a tensor that has its contents, which it then does not keep alive.
_MAX_COPIED_BYTES = 32 << 10


class Tensor(ArrayMethods):
    """An array that is computed when its contents are needed. Only item assignment changes it.

    `oxfuse.tensor` and the other functions make one. Its type and shape are known at once.
    """

    __slots__ = ("_cell", "_type")
    _cell: Cell
    _type: Value

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeRule("make a tensor with `ox.tensor(data)`")

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return cast("tuple[int, ...]", self._type.shape)

    @property
    def size(self) -> int:
        return cast("int", super().size)

    @property
    def is_realized(self) -> bool:
        """Whether the contents exist already."""
        return not isinstance(self._cell.source, tuple)

    def numpy(self) -> Data:
        """The contents, as a new array that the caller owns. `np.asarray` gives a read-only view instead."""
        return self._contents().copy()

    def tolist(self) -> Any:
        return self._contents().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeRule(
                f"a tensor of shape {dims.show(self.shape)} is not one value; "
                "index it, or reduce it with `any`, `all` or `sum`"
            )
        return self._contents().item()

    def _contents(self) -> Data:
        cell = self._cell
        if isinstance(source := cell.source, tuple) and isinstance(window := source[0].recipe, Window):
            # Who reads one element reads the next, so the whole is computed once.
            whole, *offsets = source[0].operands
            if whole.may_be_kept():
                _compute(whole)
            if not isinstance(whole.source, tuple):
                starts = [len(offset.source) for offset in offsets]
                cell.source = frozen(window.of(whole.source, starts).copy())
        if isinstance(cell.source, tuple):
            _compute(cell)
        return cast("Data", cell.source)

    def _pick(self, key: Any) -> Tensor:
        if is_recording() or (found := find_window(self._type, key)) is None:
            return super()._pick(key)
        (window, offsets), cell = found, self._cell
        if not isinstance(source := cell.source, tuple):
            view = window.of(source, offsets)
            if window.nbytes <= _MAX_COPIED_BYTES:
                return _wrapped(Cell(frozen(view.copy())), view)
            if view.flags.c_contiguous:
                return _wrapped(Cell(view), view)
        return _wrapped(Cell((Call(window, (cell, *map(Offset, offsets))), 0)), *window.results)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return apply(function_named(name), args, kwargs)

    def _become(self, other: Tensor) -> None:
        if is_recording():
            raise TypeRule(
                "a traced function cannot assign to a tensor from outside; write `x = x.copy()` first"
            )
        self._cell = other._cell

    def _lacking(self, call: NumPyCall) -> Any:
        return fallback.with_numpy(call, Tensor, tensor)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # These answer as NumPy does, which assertions count on.
        if function in (np.allclose, np.array_equal, np.copy, np.isclose):
            return self._lacking(NumPyCall(function.__name__, function, args, kwargs))
        return super().__array_function__(function, types, args, kwargs)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Data:
        if dtype is None or find_dtype(dtype) == self.dtype:
            return self.numpy() if copy else self._contents().view()
        return np.array(self._contents(), dtype, copy=copy)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # Some consumers ignore the read-only flag, so only one that insists gets the tensor's own memory.
        data = self._contents() if copy is False else self.numpy()
        return data.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_HOST

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeRule(f"only an integer with no axes can be an index, not {self._type}")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self._contents(), spec) if spec else str(self)

    def __str__(self) -> str:
        return str(self._contents())

    def __repr__(self) -> str:
        """Computes only at an interactive prompt, so that a debugger does not change what runs."""
        if not (self.is_realized or hasattr(sys, "ps1")):
            return f"Tensor(<lazy>, shape={self.shape}, dtype={self.dtype})"
        elements = np.array2string(self._contents(), separator=", ", prefix="Tensor(")
        return f"Tensor({elements}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self._contents(),)


def _compute(cell: Cell) -> None:
    Prepared([cell, *worth_keeping(cell)], "cpu", {}).run()


def _wrapped(cell: Cell, like: Value | Data) -> Tensor:
    made = object.__new__(Tensor)
    made._cell, made._type = cell, Value(like.dtype, like.shape)
    return made


def apply(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    expand: Callable[..., Recording] = record,
) -> Any:
    """Call a function of `ops`: into the trace if there is one, and otherwise lazily."""
    if is_recording():
        args, kwargs = trees.mapped(Tensor._contents, (args, kwargs), Tensor)
        return trees.mapped(assignable, function(*args, **kwargs))

    operands: list[Tensor] = []

    def stand_in(operand: Tensor) -> Value:
        operands.append(operand)
        return operand._type

    recording = expand(function, *trees.mapped(stand_in, (args, kwargs), Tensor))
    # New cells each time: whether two scalars are equal must not change the graph.
    cells = [operand._cell for operand in operands] + [Cell(data) for data in recording.constants]
    call = Call(recording.recipe, tuple([cells[number] for number in recording.reads]))
    results = [Cell((call, i)) for i in range(len(call.recipe.results))]
    types: Sequence[Any] = call.recipe.results
    if recording.sized_by_data:
        # Only running it gives the shape, which every tensor has.
        Prepared(results, "cpu", {}).run()
        types = [cell.source for cell in results]
    cells += results
    types = [*operands, *recording.constants, *types]
    made = trees.mapped(lambda at: _wrapped(cells[at.number], types[at.number]), recording.returned, Numbered)
    if len(results) > 1:
        call.siblings = tuple(map(weakref.ref, trees.leaves(made, Tensor)))
    return made


def tensor(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor with a copy of `data`. An array keeps its type, and Python floats get the default."""
    made: Tensor = apply(ops.asarray, (data, dtype), {})
    return made


def prepare(*tensors: Tensor, backend: str | Backend = "cpu", **options: Any) -> Prepared:
    """Compile the tensors as one graph, into a plan whose `run()` fills them. Options are `compile`'s."""
    for given in tensors:
        if not isinstance(given, Tensor):
            advice = "; pass several as `*tensors`" if isinstance(given, list | tuple) else ""
            raise TypeRule(f"only lazy tensors can be realized, not {type(given).__name__}{advice}")
    return Prepared([given._cell for given in tensors], backend, options)


def realize(*tensors: Tensor, backend: str | Backend = "cpu", **options: Any) -> None:
    """Compute the tensors now, as one graph in which shared work is done once. Options are `compile`'s."""
    prepare(*tensors, backend=backend, **options).run()
