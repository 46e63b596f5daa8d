"""Lowers a program whose one reduction or scan goes across the way in which its operands lie in memory."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from oxfuse._kernels.columns import ColumnKernel, Order
from oxfuse._kernels.loops import vector_loop
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.backends.cpu.bytecode import compile_bytecode, in_memory
from oxfuse.backends.cpu.loops import loops_for
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, NUMBERS, WIDE_FLOATS, DType
from oxfuse.graph.model import FrozenDict, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.views import typical
from oxfuse.plan.nests import Nest
from oxfuse.plan.steps import FusedProgram

_FOLDS = {
    "sum": ("add", Order.IN_LANES),
    "mean": ("add", Order.IN_LANES),
    "max": ("maximum", Order.IN_LANES),
    "min": ("minimum", Order.IN_LANES),
    "prod": ("multiply", Order.IN_TURN),
    "cumulative_sum": ("add", Order.RUNNING),
    "cumulative_prod": ("multiply", Order.RUNNING),
}
# With fewer elements in a call of its loops, transposing is quicker.
_MIN_ELEMENTS = 32


def lower_columns(program: FusedProgram, nest: Nest, addressing: Addressing, isa: str) -> ColumnKernel | None:
    """None if the program is better off going along rows, as `nest` does."""
    folds = [node for node in program.nodes if kind_of(node) is not Kind.ELEMENTWISE]
    if len(folds) != 1 or (fold := folds[0]).op not in _FOLDS or fold.output.dtype not in NUMBERS:
        return None
    (op, order), (x,), result = _FOLDS[fold.op], fold.inputs, fold.output
    elements = typical(nest.rows.size) * (min(typical(nest.cols.size), 32) if order == Order.IN_LANES else 1)
    turned = Nest(nest.outer, nest.cols, nest.rows)
    if not nest.transposes or turned.transposes or elements < _MIN_ELEMENTS:
        return None

    following = {result}
    for node in program.nodes:
        if not following.isdisjoint(node.inputs):
            following.add(node.output)
    late = [value for value in program.stores if value in following]
    early = [value for value in program.stores if value not in following]
    sweep, finish = _needed(program, [x, *early], None), _needed(program, late, fold)
    if any(
        node.output.shape != shape
        for nodes, shape in [(sweep, x.shape), (finish, result.shape)]
        for node in nodes
    ):
        return None

    wide = FLOAT64 if result.dtype in WIDE_FLOATS and op in ("add", "multiply") else result.dtype
    memory, direct = in_memory(program, turned), None
    source = memory.loads.get(x)
    if source and source.col == 1 and not early and x.dtype in WIDE_FLOATS:
        if order == Order.IN_LANES:
            direct = vector_loop(
                [x.dtype], wide, isa, f"{fold.op.replace('mean', 'sum')}_down", x.dtype.itemsize
            )
        elif order == Order.RUNNING and late == [result] and memory.stores[result].col == 1:
            direct = vector_loop([x.dtype, wide], x.dtype, isa, f"{fold.op}_down", x.dtype.itemsize)
    before, terms, after = (Value(wide, x.shape) for _ in range(3))
    totals = result if wide == result.dtype else Value(wide, result.shape)

    def node_of(op: str, inputs: tuple[Value, ...], output: Value, **attributes: Any) -> Node:
        return Node(op, inputs, (output,), FrozenDict(attributes), fold.origin)

    if totals is not result:
        finish.insert(0, node_of("cast", (totals,), result, dtype=result.dtype))
    if totals is result or op == "add":  # One loop widens and adds.
        sweep.append(node_of(op, (before, x), after))
    else:
        sweep += [node_of("cast", (x,), terms, dtype=wide), node_of(op, (before, terms), after)]

    sweeping, finishing = (
        memory._replace(stores={y: memory.stores[y] for y in each}) for each in (early, late)
    )
    return ColumnKernel(
        addressing.loop_nest(turned, program.views()),
        order,
        sweep=compile_bytecode(replace(program, nodes=tuple(sweep)), sweeping, isa, before, in_place=True),
        finish=compile_bytecode(
            replace(program, domain=result.shape, nodes=tuple(finish)), finishing, isa, totals
        ),
        combine=loops_for(op, (wide, wide), wide, isa)[0].loop,
        identity=_identity(fold.op, wide),
        divide=loops_for("divide", (wide, wide), wide, isa)[0].loop if fold.op == "mean" else None,
        direct=direct,
        source=source.number if source else 0,
        laps=order == Order.IN_LANES and (wide, x.dtype) == (FLOAT64, FLOAT32),
    )


def _needed(program: FusedProgram, values: Iterable[Value], given: Node | None) -> list[Node]:
    live, nodes = set(values), []
    for node in reversed(program.nodes):
        if node.output in live and node is not given:
            live.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


def _identity(op: str, dtype: DType) -> int:
    """The bits of the number that a fold starts from."""
    low, high = (-np.inf, np.inf) if dtype in WIDE_FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    starts = {"max": low, "min": high, "prod": 1, "cumulative_prod": 1, "cumulative_sum": -0.0}
    return int(np.array(starts.get(op, 0), dtype).view(f"u{dtype.itemsize}"))
