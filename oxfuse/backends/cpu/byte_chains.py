"""Finds the chains of a fused program that make the codes of a byte, or read them."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.casts import LookUp
from oxfuse._kernels.codes import CodeLoop
from oxfuse._kernels.loops import Loop
from oxfuse.backends.cpu.instructions import Chain
from oxfuse.graph.dtypes import FLOAT32, INT8, UINT8, Data, DType
from oxfuse.graph.model import Node, Value
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.numerics.mode import ieee_mode
from oxfuse.numerics.tables import ELEMENTWISE
from oxfuse.plan.steps import FusedProgram

BYTES = (UINT8, INT8)


class _Table(NamedTuple):
    """A value that depends on one byte and on constants alone."""

    codes: Value
    nodes: tuple[Node, ...]


class _Coded(NamedTuple):
    """What is encoded or decoded, with the numbers that it takes."""

    x: Value
    scale: Value | None
    zero: Value | None

    def constants(self) -> tuple[float, float] | None:
        scale = None if self.scale is None else self.scale.data
        zero = np.zeros(()) if self.zero is None else self.zero.data
        return None if scale is None or zero is None else (scale.item(), zero.item())


class ByteChains:
    def __init__(self, program: FusedProgram, producers: Mapping[Value, Node], isa: str) -> None:
        self._program, self._producers, self._isa = program, producers, isa
        self._tables: dict[Value, _Table] = {}
        for node in self._producers.values():
            self._follow(node)

    def ending_in(self, y: Value) -> Chain | None:
        if y.dtype in BYTES:
            return self._looked_up(y) or self._encoded(y)
        return self._looked_up(y) or self._dequantized(y)

    def _follow(self, node: Node) -> None:
        varying = [x for x in node.inputs if x.weight is None or x.weight.size != 1]
        tables = [self._tables.get(x) or _Table(x, ()) for x in varying]
        if len({table.codes for table in tables}) == 1 and tables[0].codes.dtype in BYTES:
            nodes = dict.fromkeys(each for table in tables for each in table.nodes)
            self._tables[node.output] = _Table(tables[0].codes, (*nodes, node))

    def _looked_up(self, y: Value) -> Chain | None:
        """A table of bytes is quicker than any way through floats, and a wider one than a function."""
        if (table := self._tables.get(y)) is None:
            return None
        if y.dtype in BYTES and any(node.output.dtype.itemsize > 1 for node in table.nodes):
            loop = CodeLoop(
                "look_up", [table.codes.dtype], y.dtype, self._isa, table=_entries(table).view(UINT8)
            )
            return Chain(loop, y, (table.codes,))
        if any(node.op in FUNCTIONS for node in table.nodes):
            return Chain(LookUp(table.codes.dtype, _entries(table)), y, (table.codes,))
        return None

    def _operand(self, y: Value, op: str) -> Value | None:
        node = self._producers.get(y)
        return node.inputs[0] if node and node.op == op else None

    def _before(self, y: Value, op: str) -> tuple[Value, Value | None]:
        """The operands of `y = op(x, number)`, or else `y` itself and no number."""
        node = self._producers.get(y)
        if node and node.op == op:
            x, number = node.inputs
            if (
                number in self._program.loads
                and all(size == 1 for size in number.shape)
                and x.shape == y.shape
            ):
                return x, number
        return y, None

    def _encoded(self, y: Value) -> Chain | None:
        """`cast(round(x / scale) + zero)`, where the division and the addition may be missing.

        An int8 result may go on to become the uint8 code that is larger by 128.
        """
        name, (codes, mask) = f"to_{y.dtype.name}", self._before(y, "bitwise_xor")
        if mask is not None:
            signed = self._operand(codes, "cast")
            if (
                signed is None
                or (signed.dtype, y.dtype) != (INT8, UINT8)
                or mask.data is None
                or mask.data != 128
            ):
                return None
            name, codes = "to_shifted_int8", signed
        if (total := self._operand(codes, "cast")) is None or total.dtype != FLOAT32:
            return None
        rounded, zero = self._before(total, "add")
        if (steps := self._operand(rounded, "round")) is None:
            return None
        x, scale = self._before(steps, "divide")
        result = _Coded(x, scale, zero)
        return self._added(name, result, codes.dtype, y) or self._chain(name, result, y)

    def _added(self, name: str, result: _Coded, dtype: DType, y: Value) -> Chain | None:
        """Where what is encoded is the sum of two tensors of such codes, and all else is constant."""
        node = self._producers.get(result.x)
        if node is None or node.op != "add":
            return None
        terms = [term for x in node.inputs if (term := self._decoded(x)) and term.x.dtype == dtype]
        constants = [pair for each in (*terms, result) if (pair := each.constants())]
        if len(constants) < 3:
            return None
        loop = CodeLoop(f"add_{name}", [dtype] * 2, y.dtype, self._isa, has_scale=True, constants=constants)
        return Chain(loop, y, tuple(term.x for term in terms))

    def _dequantized(self, y: Value) -> Chain | None:
        codes = self._decoded(y)
        return codes and self._chain(f"from_{codes.x.dtype.name}", codes, y)

    def _decoded(self, y: Value) -> _Coded | None:
        """`(cast(codes) - zero) * scale`, where the subtraction may be missing."""
        steps, scale = self._before(y, "multiply")
        wide, zero = self._before(steps, "subtract")
        codes = self._operand(wide, "cast")
        if scale is None or codes is None or codes.dtype not in BYTES or y.dtype != FLOAT32:
            return None
        return _Coded(codes, scale, zero)

    def _chain(self, name: str, coded: _Coded, y: Value) -> Chain:
        numbers = tuple(filter(None, (coded.scale, coded.zero)))
        loop = _loop(name, coded.x.dtype, y.dtype, self._isa, len(numbers), coded.scale is not None)
        return Chain(loop, y, (coded.x,), numbers)


@cache
def _loop(name: str, source: DType, target: DType, isa: str, numbers: int, has_scale: bool) -> Loop:
    return CodeLoop(name, [source, *[FLOAT32] * numbers], target, isa, has_scale=has_scale)


@ieee_mode()
def _entries(table: _Table) -> Data:
    """The last node's result for each byte, in the order of their bits."""
    known = {table.codes: np.arange(256, dtype=UINT8).view(table.codes.dtype)}
    for node in table.nodes:
        operands = [
            known[x] if x.weight is None or x in known else x.weight.array().reshape(1) for x in node.inputs
        ]
        known[node.output] = ELEMENTWISE[node.op](*operands, **node.attributes)
    return np.array(known[table.nodes[-1].output])
