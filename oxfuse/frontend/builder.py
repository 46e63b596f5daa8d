"""Builds a graph node by node, with ONNX's operator names."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, overload

from numpy.typing import ArrayLike, DTypeLike

from oxfuse import ops
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import DuplicateName, ForeignValue, InvalidAttribute, NoOutputs
from oxfuse.graph.dims import Dim
from oxfuse.graph.limits import Limits, or_default
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.spec import Spec
from oxfuse.onnx.operators import find_operator
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder

Item = TypeVar("Item")


def _listed(values: Iterable[Item], what: str) -> list[Item]:
    if isinstance(values, Array) or not isinstance(values, Iterable):
        raise InvalidAttribute(f"{what} are a list of values, not a bare {type(values).__name__}")
    return list(values)


class GraphBuilder:
    """Each call checks its types, shapes and limits at once. One that fails leaves the builder as it was.

    The values that it returns are opaque, and belong to this builder.
    """

    def __init__(self, limits: Limits | None = None, opset: int = 23) -> None:
        if not isinstance(opset, int) or opset < 1:
            raise InvalidAttribute(f"an opset is a whole number from 1, not {opset!r}")
        self._recorder = Recorder(or_default(limits), evaluate)
        self._opset = opset
        self._node_count = 0
        self._values: dict[str, Array] = {}
        self._names: dict[int, str] = {}

    def input(
        self,
        name: str,
        shape: Iterable[Dim | str],
        dtype: DTypeLike = "float32",
        default: ArrayLike | None = None,
    ) -> Array:
        """An input. A string in `shape` is a symbol; `default` is copied, and used when nothing is fed."""
        self._check_new([name])
        with self._recorder.recording(Origin(name)):
            value = self._recorder.builder.input(Spec(shape, dtype, name, default))
        return self._named(name, Array(value))

    def constant(self, name: str, data: ArrayLike, dtype: DTypeLike | None = None) -> Array:
        """A copy of `data`. An array keeps its type, and Python floats become float32."""
        self._check_new([name])
        with self._recorder.recording(Origin(name)):
            return self._named(name, ops.asarray(data, dtype))

    @overload
    def node(self, name: str, op: str, inputs: Sequence[Array | None], /, **attributes: Any) -> Array: ...
    @overload
    def node(
        self, name: list[str] | tuple[str, ...], op: str, inputs: Sequence[Array | None], /, **attributes: Any
    ) -> tuple[Array, ...]: ...
    def node(
        self, name: str | Sequence[str], op: str, inputs: Sequence[Array | None], /, **attributes: Any
    ) -> Array | tuple[Array, ...]:
        """Apply an ONNX operator. Attributes are keywords, and so may be a constant operand.

        None leaves an optional input out. For several results, give a list of names.
        """
        names = list(name) if isinstance(name, list | tuple) else [name]
        self._check_new(names)
        with self._recorder.recording(Origin(str(names[0]), op), position=(self._node_count,)):
            inputs = _listed(inputs, "inputs")
            for value in inputs:
                if value is not None:
                    self._name_of(value)
            results = find_operator(op, self._opset).apply(inputs, attributes, len(names))
            results = list(map(ops.with_simple_sizes, results))
        self._node_count += 1
        named = tuple(self._named(str(each), result) for each, result in zip(names, results))
        return named[0] if isinstance(name, str) else named

    def finish(self, outputs: Sequence[Array]) -> Graph:
        """The graph so far, returning `outputs` under their names. Any value may appear, even twice."""
        outputs = _listed(outputs, "outputs")
        if not outputs:
            raise NoOutputs("a graph needs at least one output")
        names = [self._name_of(output) for output in outputs]
        return self._recorder.source_of(
            self._recorder.builder.finish([output.value for output in outputs], names)
        )

    def _check_new(self, names: Sequence[object]) -> None:
        for i, name in enumerate(names or [None]):
            if not isinstance(name, str) or not name:
                raise InvalidAttribute(f"a name is a string that is not empty, not {name!r}")
            if name in self._values or name in names[:i]:
                raise DuplicateName(f"the name `{name}` is taken", name=name)

    def _named(self, name: str, result: Array) -> Array:
        # A handle of its own, since an operator such as Identity returns its operand.
        handle = self._values[name] = Array(result.value)
        self._names[id(handle)] = name
        return handle

    def _name_of(self, value: object) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        if isinstance(value, Array):
            raise ForeignValue("a value from another builder cannot be used in this one")
        raise ForeignValue(
            f"a {type(value).__name__} is not a value of this builder; wrap data with `constant`"
        )
