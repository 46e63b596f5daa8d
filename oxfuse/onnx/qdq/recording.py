"""Records a pattern: as an integer product if its types and scales allow that, and else as it is written."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, INT32, DType
from oxfuse.onnx.element_types import type_code
from oxfuse.onnx.files import ModelFile
from oxfuse.onnx.messages import NodeProto
from oxfuse.onnx.operators.quantization import along
from oxfuse.onnx.operators.quantized_matmul import BYTES
from oxfuse.onnx.operators.questions import require_tensors
from oxfuse.onnx.ordering import origin_of
from oxfuse.onnx.qdq import products
from oxfuse.onnx.qdq.patterns import Pattern
from oxfuse.onnx.qdq.products import Coded, Total
from oxfuse.ops.array import Array
from oxfuse.ops.recording import known_numbers, recorder

# Records one node as it is written, given its operands.
AsWritten = Callable[[NodeProto, Sequence[Array | None]], Array]

_FLOAT32_OR_NONE = (0, type_code(FLOAT32))


class PatternRecorder:
    """What does not fit is left to the operators themselves, and so are most errors."""

    def __init__(
        self, pattern: Pattern, names: Mapping[str, Array | None], file: ModelFile, as_written: AsWritten
    ) -> None:
        self._pattern, self._file, self._as_written = pattern, file, as_written
        self._values = {name: names[name] for name in pattern.as_node.input}
        self._total: Total | None = None

    def record(self) -> Array:
        require_tensors(*self._values.values())
        pattern = self._pattern
        with recorder().recording(origin_of(pattern.product)):
            self._total = self._integer_product()
        if (
            self._total
            and pattern.quantizer is not None
            and (codes := self._quantized(self._total)) is not None
        ):
            return codes
        return self._computed(pattern.as_node.output[0])

    def _computed(self, name: str) -> Array:
        """The result of one of the pattern's nodes, from those before it."""
        node = self._pattern.nodes[name]
        if self._total and node is self._pattern.product:
            return self._total.real()
        return self._applied(node, self._operand(node, 0))

    def _operand(self, node: NodeProto, number: int) -> Array | None:
        if number >= len(node.input) or not (name := node.input[number]):
            return None
        if name not in self._values:
            self._values[name] = self._computed(name)
        return self._values[name]

    def _applied(self, node: NodeProto, first: Array | None) -> Array:
        """The node as it is written, with this as its first operand."""
        operands = [first, *(self._operand(node, i) for i in range(1, len(node.input)))]
        with recorder().recording(origin_of(node)):
            return self._as_written(node, operands)

    def _attributes(self, node: NodeProto) -> dict[str, Any]:
        return {each.name: self._file.attribute(each) for each in node.attribute}

    def _settings(self, node: NodeProto, **defaults: float) -> dict[str, Any] | None:
        """The attributes, unless one is unknown or not of its default's kind."""
        given = self._attributes(node)
        fit = all(name in defaults and isinstance(x, type(defaults[name]) | int) for name, x in given.items())
        return defaults | given if fit else None

    def _integer_product(self) -> Total | None:
        pattern, node = self._pattern, self._pattern.product
        a, b = self._coded(pattern.left, BYTES), self._coded(pattern.right, BYTES)
        if a is None or b is None or len(node.input) > 3:
            return None
        if node.op_type == "MatMul":
            return None if node.attribute or len(node.input) > 2 else products.matmul(a, b)
        coded = None if pattern.bias is None else self._coded([pattern.bias], {INT32})
        bias = self._operand(node, 2) if coded is None else coded
        if isinstance(bias, Array) and bias.dtype != FLOAT32:
            return None
        if node.op_type == "Conv":
            return products.conv(a, b, bias, self._attributes(node))
        settings = self._settings(node, alpha=1.0, beta=1.0, transA=0, transB=0)
        return None if settings is None else products.gemm(a, b, bias, **settings)

    def _coded(self, chain: Sequence[NodeProto], dtypes: Collection[DType]) -> Coded | None:
        node, *moves = chain
        codes, scale, zero = (self._operand(node, i) for i in range(3))
        settings = self._settings(node, axis=1, block_size=0, output_dtype=0)
        if codes is None or scale is None or settings is None or len(node.input) > 3:
            return None
        if (
            codes.dtype not in dtypes
            or scale.dtype != FLOAT32
            or (zero is not None and zero.dtype != codes.dtype)
        ):
            return None
        if settings["block_size"] or settings["output_dtype"] not in _FLOAT32_OR_NONE:
            return None
        with recorder().recording(origin_of(node)):
            ranks = [along(x, codes, settings["axis"]).ndim for x in (scale, zero) if x is not None]
        axis = codes.ndim - max(ranks) if any(ranks) else None
        for move in moves:
            if axis is not None and move.op_type not in ("Identity", "Transpose"):
                return None
            codes = self._applied(move, codes)
            if axis is not None and move.op_type == "Transpose":
                perm = self._attributes(move).get("perm") or range(codes.ndim)[::-1]
                axis = [each % codes.ndim for each in perm].index(axis)
        return Coded(codes, scale, zero, axis)

    def _quantized(self, total: Total) -> Array | None:
        node, clamp = self._pattern.quantizer, self._pattern.clamp
        assert node is not None
        scale, zero = self._operand(node, 1), self._operand(node, 2)
        if (
            scale is None
            or scale.dtype != FLOAT32
            or scale.size != 1
            or (zero is not None and zero.size != 1)
        ):
            return None
        if self._attributes(node).get("precision", 0) not in _FLOAT32_OR_NONE:
            return None
        # The codes of the two ends of all numbers give the type, and the range that a clamp leaves.
        ends = ops.asarray(np.array([-np.inf, np.inf], FLOAT32))
        ends = self._applied(node, ends if clamp is None else self._applied(clamp, ends))
        if ends.dtype not in BYTES or ends.shape != (2,):
            return None
        y = total.quantized(
            ops.reshape(scale, ()), None if zero is None else ops.reshape(zero, ()), ends.dtype
        )
        if clamp is None:
            return y
        known, limits = known_numbers(ends), np.iinfo(ends.dtype)
        if known is None or known.min() > limits.min:
            y = ops.maximum(y, ops.min(ends))
        if known is None or known.max() < limits.max:
            y = ops.minimum(y, ops.max(ends))
        return y
