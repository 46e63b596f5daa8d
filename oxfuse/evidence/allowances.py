"""How another runtime may compute one ONNX node and still be sound. docs/accuracy.md lists the same.

The certified rules hold for our formula with its sums in any order. A runtime may use another formula for a
composite, so each step of ours is widened by what the usual rearrangements would round it by.
"""

from collections.abc import Callable, Sequence

import numpy as np

from oxfuse.evidence.bounds import Arithmetic, Enclosure, enclose
from oxfuse.evidence.bounds.intervals import Interval
from oxfuse.evidence.bounds.movement import VIEWS
from oxfuse.evidence.bounds.preparation import function_of
from oxfuse.evidence.bounds.products import depth_of
from oxfuse.evidence.source_nodes import Recorded, SourceNode
from oxfuse.graph.dtypes import CASTABLE, FLOAT32, FLOAT64, FLOATS, Data
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of

_FUNCTION_ULPS = 8
# A function may flush a result that is subnormal in float32.
_SOUND = Arithmetic(any_order=True, function_ulps=_FUNCTION_ULPS, function_error=2.0**-126, reciprocals=True)
# Each step of a composite may be off by this many roundings of its operands.
_ROUNDINGS = 4
# IEEE 754 defines these, and every runtime has them as one instruction.
_BASIC = ("Add", "Sub", "Mul")
# Their error may be relative to 1: the first three may be written with tanh, exp and log, and angles are
# reduced.
_ABSOLUTE = ("sigmoid", "expm1", "log1p", "sin", "cos")
# These give the pixels and the codes that a composite goes on to count with.
_TO_INTEGERS = ("floor", "ceil", "round")
_COUNTING = (*VIEWS, "add", "subtract", "remainder", "where", "maximum", "minimum")


def sound_results(node: SourceNode, recorded: Recorded) -> list[Enclosure | None]:
    """What a sound runtime may return for the node."""
    graph, op = recorded.graph, node.proto.op_type
    if is_unspecified(node, graph):
        return [None] * len(graph.results)
    picks = op == "GridSample" and _attribute(node, "mode") == b"nearest"
    if op in _WHOLE and not picks and graph.results[0].dtype in CASTABLE:
        return [_as_a_whole(node, recorded)]
    steps = None if op in _BASIC else _Rearrangements(recorded).widened
    return enclose(graph, recorded.arguments, _SOUND, adjust=steps)


def is_unspecified(node: SourceNode, graph: Graph) -> bool:
    """Whether ONNX leaves the result to the runtime."""

    def draws(part: Graph) -> bool:
        return any(step.op == "random_key" or any(map(draws, step.bodies)) for step in part.nodes)

    return draws(graph) or (node.proto.op_type == "TopK" and _attribute(node, "sorted") == 0)


def _attribute(node: SourceNode, name: str) -> object:
    return next((each.value for each in node.proto.attribute if each.name == name), None)


def _units(graph: Graph) -> tuple[float, float]:
    """The rounding of the node's accumulators, and the coarser one of its results if those are narrow."""
    types = {y.dtype for y in (*graph.arguments, *graph.results) if y.dtype in FLOATS}
    unit = _SOUND.format(FLOAT64 if types == {FLOAT64} else FLOAT32).unit
    halves = (y.dtype for y in graph.results if y.dtype in FLOATS and y.dtype.itemsize == 2)
    return unit, max((_SOUND.format(dtype).unit for dtype in halves), default=0.0)


def _as_a_whole(node: SourceNode, recorded: Recorded) -> Enclosure | None:
    graph, x = recorded.graph, recorded.operand(node.proto.input[0])
    y = enclose(graph, recorded.arguments, _SOUND)[0] if graph.arguments else Enclosure.of(recorded.ours[0])
    if x is None or y is None or not (roundings := _WHOLE[node.proto.op_type](node, x, y)):
        return y
    unit, narrow = _units(graph)
    # How far an error of the first operand reaches the result. That of a window or a range is only a size.
    gain = float(len(x.shape) == len(y.shape))
    if node.proto.op_type == "DeformConv" and (w := recorded.operand(node.proto.input[1])):
        gain = _magnitudes(w).sum(tuple(range(1, len(w.shape)))).max(initial=0)
    largest = max(_magnitudes(x).max(initial=0) * gain, _magnitudes(y).max(initial=0))
    margin = (roundings * unit + _ROUNDINGS * narrow) * largest + (y.dtype not in FLOATS)
    return _widened(y, margin, margin)


def _magnitudes(x: Enclosure) -> Data:
    return np.where(x.bounded, x.ends.magnitude, 0)


def _interpolated(node: SourceNode, x: Enclosure, y: Enclosure) -> int:
    """A coordinate in float32 is off by roundings of its axis's length, and so is a weight."""
    if _attribute(node, "mode") in (None, b"nearest"):
        return 0
    resized = [before for before, after in zip(x.shape, y.shape) if before != after]
    return 2 * _ROUNDINGS * (sum(resized or x.shape[-2:]) + 8)


def _sampled(node: SourceNode, x: Enclosure, y: Enclosure) -> int:
    """As `_interpolated`, along every axis of the image."""
    return 2 * _ROUNDINGS * (sum(x.shape[2:]) + 8)


def _accumulated(node: SourceNode, x: Enclosure, y: Enclosure) -> int:
    return _ROUNDINGS * (max(y.shape[-3:]) + 8) if y.dtype in FLOATS else 0


# Other runtimes have other algorithms for these, whose error is relative to the tensor's largest value.
# Each gives it as a number of roundings. An integer pixel may also be truncated.
_WHOLE: dict[str, Callable[[SourceNode, Enclosure, Enclosure], int]] = {
    **dict.fromkeys(("Resize", "Upsample"), _interpolated),
    **dict.fromkeys(("GridSample", "RoiAlign", "DeformConv"), _sampled),
    **dict.fromkeys(("DFT", "STFT", "Range", "HannWindow", "HammingWindow", "BlackmanWindow"), _accumulated),
}


def _widened(y: Enclosure, below: Data | float, above: Data | float) -> Enclosure:
    """An end that is infinite stays."""
    below, above = (np.where(np.isfinite(margin), margin, 0) for margin in (below, above))
    return Enclosure.between(Interval(y.lo - below, y.hi + above), y.dtype)


class _Rearrangements:
    """Sees the steps of one composite in order, and notes the parts that they play."""

    def __init__(self, recorded: Recorded) -> None:
        graph = recorded.graph
        own = set(graph.constants).difference(recorded.operands.values()) if recorded.is_single else ()
        self._own_numbers = {
            x: float(x.weight.array()) for x in own if x.weight and (x.dtype, x.shape) == (FLOAT64, ())
        }
        self._unit, narrow = _units(graph)
        self._share = _ROUNDINGS * self._unit + narrow
        self._has_addend = any(step.op == "add" or step.bodies for step in graph.nodes)
        codes = (y.dtype for y in graph.results if y.dtype not in FLOATS and y.dtype.itemsize <= 2)
        self._codes = max((256**dtype.itemsize for dtype in codes), default=0)
        self._integers: set[Value] = set()
        self._makers: dict[Value, Node] = {}
        self._means: dict[Value, Data] = {}
        self._depths: dict[Value, int] = {}
        """The number of terms, of a product and of what is moved, scaled or added up from products."""

    def widened(self, step: Node, operands: Sequence[Enclosure], y: Enclosure) -> Enclosure:
        if y.dtype not in FLOATS or len(step.outputs) > 1:
            return y
        self._makers[step.output] = step
        depths = [self._depths.get(x, 0) for x in step.inputs]
        if step.op in (*VIEWS, "multiply", "add"):
            self._depths[step.output] = sum(depths) if step.op == "add" else max(depths)
        share = self._share

        if step.op in _TO_INTEGERS or (step.op in _COUNTING and self._counts(step, operands)):
            self._integers.add(step.output)
            # A zero point may be added before the rounding.
            near = step.op == "round" and _widened(operands[0], share * self._codes, share * self._codes)
            return Enclosure.between(Interval(np.rint(near.lo), np.rint(near.hi)), y.dtype) if near else y
        y = self._with_narrow_constants(step, y)
        if kind_of(step) is Kind.PRODUCT and y.rounding is not None and self._has_addend:
            # The sum may start from the bias, and so reach numbers that round twice as coarsely.
            self._depths[step.output] = depth_of(step.op, operands[1].shape)
            return _widened(y, y.rounding, y.rounding)
        if step.op == "mean":
            return self._mean(step, operands[0], y)
        if (function_of(step) or step.op) in _ABSOLUTE:
            margin = _FUNCTION_ULPS * self._unit  # An ulp just below 1 is one unit.
            return _widened(y, margin + share * np.abs(y.lo), margin + share * np.abs(y.hi))
        # A softmax subtracts its maximum as it stands.
        if step.op in ("add", "subtract") and not self._made_by(step.inputs[1], "max"):
            # Each operand may have been rounded with every term of the other.
            a, b = (
                [np.abs(end) * (share + depth * self._unit) for end in x.ends]
                for x, depth in zip(operands, reversed(depths))
            )
            return _widened(y, *map(np.add, a, b if step.op == "add" else b[::-1]))
        if step.op in ("subtract", "add", "multiply", "divide", "sqrt", "fma"):
            return _widened(y, share * np.abs(y.lo), share * np.abs(y.hi))
        return y

    def _counts(self, step: Node, operands: Sequence[Enclosure]) -> bool:
        """Whether it works on such integers and other whole numbers alone, which no runtime rounds."""
        others = (x for value, x in zip(step.inputs, operands) if value not in self._integers)
        return not self._integers.isdisjoint(step.inputs) and all(
            np.array_equal(np.floor(x.lo), x.hi) for x in others
        )

    def _with_narrow_constants(self, step: Node, y: Enclosure) -> Enclosure:
        """ONNX's attributes, and the constants in its functions, are float32 in a float64 node too."""
        if y.dtype != FLOAT64 or step.op not in ("add", "subtract", "multiply", "divide"):
            return y
        for number in filter(None, map(self._own_numbers.get, step.inputs)):
            error = abs(float(np.float32(number)) - number)
            margin = error if step.op in ("add", "subtract") else error / abs(number) * y.ends.magnitude
            y = _widened(y, margin, margin)
        return y

    def _made_by(self, x: Value, op: str) -> Node | None:
        maker = self._makers.get(x)
        return maker if maker and maker.op == op else None

    def _mean(self, step: Node, x: Enclosure, y: Enclosure) -> Enclosure:
        """A variance may be `mean(x * x) - mean(x) ** 2`, which must not come out negative."""
        self._means[step.output] = y.ends.magnitude
        square = self._made_by(step.inputs[0], "multiply")
        centred = (
            square and square.inputs[0] is square.inputs[1] and self._made_by(square.inputs[0], "subtract")
        )
        if not centred or (mean := self._means.get(centred.inputs[1])) is None or mean.shape != y.shape:
            return y
        roundings = np.prod([x.shape[axis] for axis in step.attributes["axes"]]) + _ROUNDINGS
        margin = roundings * self._unit * mean * (mean + 2 * np.sqrt(y.hi + mean * mean))
        return _widened(y, np.minimum(margin, np.maximum(y.lo, 0)), margin)
