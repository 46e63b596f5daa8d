"""Turns each step of a plan into a kernel."""

from typing import Any

from oxfuse._kernels.fused import FusedKernel
from oxfuse._kernels.gather import (
    DecodingGatherKernel,
    GatherKernel,
    NumbersKernel,
    PickKernel,
    PositionsKernel,
    ScatterKernel,
)
from oxfuse._kernels.kernel import Kernel
from oxfuse._kernels.loops import Loop
from oxfuse._kernels.sorting import SortKernel
from oxfuse._kernels.weighted_gather import WeightedGatherKernel
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.backends.cpu.bytecode import compile_bytecode, in_memory
from oxfuse.backends.cpu.columns import lower_columns
from oxfuse.backends.cpu.gemm import AMX, lower_attention, lower_conv, lower_gemm, vectors_of
from oxfuse.backends.cpu.loops import copy_loop, loops_for
from oxfuse.backends.cpu.trees import lower_trees
from oxfuse.graph import dims
from oxfuse.graph.model import Value
from oxfuse.plan.in_place import Counting, Pick, Positions
from oxfuse.plan.nests import elementwise_nest, row_nest
from oxfuse.plan.steps import (
    Attention,
    Conv,
    Factorization,
    Fused,
    FusedProgram,
    Gather,
    Gemm,
    Indexed,
    Numbers,
    Scatter,
    Standalone,
    Step,
    WeightedGather,
)


def lower(step: Step, addressing: Addressing, isa: str) -> Kernel:
    operand, size = addressing.operand, addressing.size
    isa, amx = vectors_of(isa), isa == AMX
    match step:
        case Counting():
            return _fused(step.body, addressing, isa, step.numbers)
        case Fused():
            return _fused(step.body, addressing, isa)
        case Conv():
            return lower_conv(step, addressing, isa, amx)
        case Gemm():
            return lower_gemm(step, addressing, isa, amx)
        case Attention():
            return lower_attention(step, addressing, isa)
        case Pick():
            return PickKernel(table=operand(step.table), **_indexing(step, addressing))
        case Positions():
            return PositionsKernel(**_indexing(step, addressing))
        case Gather() if matrix := step.encoded_table:
            copy = copy_loop(step.table.dtype, isa)
            return DecodingGatherKernel(copy, addressing.decoder(matrix, isa), **_indexing(step, addressing))
        case Gather():
            table, outer = operand(step.table), size(step.outer)
            return GatherKernel(
                copy_loop(step.table.dtype, isa), table=table, outer=outer, **_indexing(step, addressing)
            )
        case WeightedGather():
            return _weighted_gather(step, addressing, isa)
        case Scatter():
            updates = operand(step.updates)
            return ScatterKernel(
                _combiner(step, isa), step.combine, updates=updates, **_indexing(step, addressing)
            )
        case Standalone() if step.nodes[0].op == "tree_votes":
            return lower_trees(step, addressing)
        case Standalone():
            return _sort(step, addressing)
        case Factorization():
            from oxfuse.backends.cpu.factorizations import lower_factorization  # Few models need its kernels.

            return lower_factorization(step, addressing, isa)
        case Numbers():
            values = [size(value) for value in step.values]
            return NumbersKernel(result=operand(step.result), count=size(step.result.shape[0]), values=values)
    raise TypeError(f"no kernel runs {type(step).__name__}")


def _fused(program: FusedProgram, addressing: Addressing, isa: str, numbers: Value | None = None) -> Kernel:
    views = program.views()
    nest = (row_nest if program.whole_rows else elementwise_nest)(program.domain, views)
    if program.whole_rows and (down_columns := lower_columns(program, nest, addressing, isa)):
        return down_columns
    bytecode = compile_bytecode(program, in_memory(program, nest), isa, numbers=numbers)
    loop_nest = addressing.loop_nest(nest, views)
    return FusedKernel(loop_nest, bytecode, whole_rows=program.whole_rows, square=nest.transposes)


def _sort(step: Standalone, addressing: Addressing) -> SortKernel:
    return SortKernel(
        step.operand.dtype,
        step.nodes[0].attributes["descending"],
        keys=addressing.operand(step.operand),
        result=addressing.operand(step.result),
        shape=[addressing.size(size) for size in step.operand.shape],
        count=addressing.size(step.result.shape[1]),
    )


def _indexing(step: Indexed, addressing: Addressing) -> dict[str, Any]:
    return {
        "indices": addressing.operand(step.indices),
        "result": addressing.operand(step.result),
        "count": addressing.size(step.count),
        "size": addressing.size(step.size),
        "inner": addressing.size(step.inner),
    }


def _weighted_gather(step: WeightedGather, addressing: Addressing, isa: str) -> Kernel:
    shape, axis, (taps, *picks) = step.table.shape, step.axis, step.indices.shape
    operand, size = addressing.operand, addressing.size
    source, dtype = step.table.dtype, step.result.dtype
    return WeightedGatherKernel(
        isa,
        copy_loop(dtype, isa),
        None if source == dtype else loops_for("cast", (source,), dtype, isa)[0].loop,
        table=operand(step.table),
        indices=operand(step.indices),
        weights=operand(step.weights),
        result=operand(step.result),
        outer=size(dims.product(shape[:axis])),
        size=size(shape[axis]),
        inner=size(dims.product(shape[axis + 1 :])),
        taps=size(taps),
        picks=size(dims.product(picks)),
        from_left=step.from_left,
    )


def _combiner(step: Scatter, isa: str) -> Loop:
    dtype = step.result.dtype
    if step.combine is None:
        return copy_loop(dtype, isa)
    return loops_for(step.combine, (dtype, dtype), dtype, isa)[0].loop
