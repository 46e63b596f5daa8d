"""GEMMs, convolutions and attention: describes their operands to the templates of gemm.cuh."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from oxfuse.backends.cuda import tiles
from oxfuse.backends.cuda.encoded import describe_encoded
from oxfuse.backends.cuda.expressions import c_type
from oxfuse.backends.cuda.properties import DeviceProperties
from oxfuse.backends.cuda.source import Launch, Source
from oxfuse.backends.cuda.statements import routine
from oxfuse.backends.cuda.tiles import parts
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, WIDE_FLOATS, DType
from oxfuse.graph.limits import ADDRESSABLE
from oxfuse.graph.views import View, dense_strides, typical
from oxfuse.kernel.folds import WARP
from oxfuse.kernel.matrices import EPILOGUE_ROWS, Matrices, locate_term
from oxfuse.kernel.steps import Lowered, Scratch
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.contractions import Contraction
from oxfuse.plan.steps import Attention, Gemm, Ranges
from oxfuse.weights.encoded import Encoded

_SHALLOW = 128
# Up to so many rows, an encoded weight goes to `few_rows`.
_FEW_ROWS = 32
# The rows that a warp of it can take, and the instructions that a weight then costs.
_FEW_ROWS_COSTS = {1: 5, 4: 9}
_SCHEDULERS = 4  # In a processor.
# The parameters of `attend`: a slab's elements, and the threads, stages and scores in shared memory.
_SLAB, _ATTENDING_THREADS, _ATTENDING_STAGES, _NEAR_SCORES = 4096, 256, 3, 3072
_ATTENDING_BLOCKS = 3  # For each processor.


def lower_gemm(
    step: Gemm,
    work: Contraction,
    properties: DeviceProperties,
    matrix: Encoded | None = None,
    byte_padding: int | None = None,
) -> list[Launch]:
    """A launch for each tile that may be the fastest. With `byte_padding`, each element is four bytes."""
    source, matrices = Source(), Matrices(work)
    finish = matrices.epilogue(step, work)
    source.define(_describe(source, "Product", work, matrices, 0, matrix, byte_padding, finish=finish))
    left, cols = f"(const Product::Left *){source[step.work.left.buffer]}", work.domain[-1]
    itemsize = _term(work.dtype).itemsize
    choices = tiles.product_tiles(work.dtype, cols) if byte_padding is None else tiles.BYTE_TILES
    choices = [tile for tile in choices if tile.shared_bytes(itemsize) <= properties.shared_bytes]

    def blocks(tile: tiles.Tile) -> Dim:
        return matrices.count * parts(matrices.rows, tile.rows) * parts(cols, tile.cols)

    launches = []
    if matrix and work.depth != 0 and not dims.at_most(_FEW_ROWS + 1, matrices.rows):
        launches = _few_rows(source, left, matrices.rows, cols, properties)
        if dims.at_most(matrices.rows, _FEW_ROWS):
            return launches
    for tile, cost in tiles.worth_compiling(
        choices, [tile.cost(blocks(tile), properties) for tile in choices]
    ):
        call = f"product<{tile}>(Product{{a}}, {left});"
        launch = source.launch(call, blocks(tile), tile.threads, tile.shared_bytes(itemsize), tile.resident)
        launches.append(launch._replace(cost=cost, longest_count=work.depth))
    return launches


def _few_rows(source: Source, left: str, rows: Dim, cols: Dim, properties: DeviceProperties) -> list[Launch]:
    source.include("few_rows.cuh")
    warps = {each: parts(rows, each) * parts(cols, WARP) for each in _FEW_ROWS_COSTS}
    costs = [
        parts(warps[each], _SCHEDULERS * properties.processors) * _FEW_ROWS_COSTS[each] for each in warps
    ]
    too_many = dims.less(_FEW_ROWS, rows) * ADDRESSABLE
    return [
        source.launch(f"few_rows<{each}>(Product{{a}}, {left});", warps[each], WARP, resident=8)._replace(
            cost=cost + too_many
        )
        for each, cost in tiles.worth_compiling(list(warps), costs)
    ]


def lower_attention(step: Attention, properties: DeviceProperties) -> list[Launch]:
    scores, mix = step.scoring, step.mixing
    matrices = Matrices(scores, mix)

    # The weights of one matrix lie in scratch memory, with rows of whole quads.
    pitch = 4 * parts(mix.depth, 4)
    rows = tuple(size if axis in matrices.row_axes else 1 for axis, size in enumerate(mix.domain))
    mix = replace(mix, left=replace(mix.left, strides=(*dense_strides(rows, pitch), 1)))
    source = Source()
    source.define(_describe(source, "Scores", scores, matrices, weigh=matrices.weigh(step)))
    source.define(_describe(source, "Mix", mix, matrices, pitch, finish=matrices.epilogue(step, mix)))

    itemsize = _term(mix.dtype).itemsize
    choices = tiles.attention_tiles(mix.domain[-1]) if mix.dtype == FLOAT32 else [(tiles.PLAIN_TILE,) * 2]
    costs = [tile.cost(matrices.count * parts(matrices.rows, tile.rows), properties) for tile, _ in choices]
    launches = []
    for (tile, mix_tile), cost in tiles.worth_compiling(choices, costs):
        bands = matrices.count * parts(matrices.rows, tile.rows)
        blocks = dims.minimum(bands, 2 * tile.resident * properties.processors)
        scratch = Scratch(mix.dtype, (blocks, tile.rows, pitch))
        arguments = ", ".join(source[x] for x in (scores.left.buffer, scratch, pitch, matrices.count))
        call = f"attention<{tile}, {mix_tile}>(Scores{{a}}, Mix{{a}}, {arguments});"
        shared = max(tile.shared_bytes(itemsize, staged=False), mix_tile.shared_bytes(itemsize))
        launch = source.launch(call, blocks, tile.threads, shared, tile.resident)
        longest = dims.maximum(bands, dims.maximum(scores.depth, mix.depth))
        launches.append(launch._replace(cost=cost, longest_count=longest))
    return launches


def lower_ranged_attention(step: Attention, ranges: Ranges, properties: DeviceProperties) -> Launch:
    scoring, mixing = step.scoring, step.mixing
    assert scoring.right is not None and mixing.right is not None
    matrices, source = Matrices(scoring, mixing), Source()
    source.include("ranges.cuh")
    operands = [scoring.left, scoring.right, mixing.right, *ranges]
    sizes = {"rows": matrices.rows, "keys": mixing.depth, "depth": scoring.depth, "width": mixing.domain[-1]}
    sizes["key_term_stride"], sizes["key_stride"] = scoring.right_strides
    sizes["value_stride"], sizes["value_col_stride"] = mixing.right_strides
    constants = {
        "CHUNK": CHUNK,
        "EPILOGUE_ROWS": EPILOGUE_ROWS,
        "KEY_QUADS": has_quads(scoring.right, -1) and _in_fours([scoring.depth]),
        "VALUE_QUADS": has_quads(mixing.right, -2) and _in_fours([mixing.domain[-1]]),
    }
    members = [
        "const Arguments &a;",
        *_number_members(source, constants, sizes),
        routine(source, "locate_row", matrices.locate_row(operands)),
        routine(source, "finish", matrices.epilogue(step, mixing)),
    ]
    source.define("\n".join(["struct Attention {", *members, "};"]))
    queries, width = matrices.count * matrices.rows, typical(mixing.domain[-1])
    blocks = dims.minimum(queries, _ATTENDING_BLOCKS * properties.processors)
    cols = min(max(1 << (width - 1).bit_length(), 2 * WARP), _ATTENDING_THREADS)
    pitch = parts(mixing.depth, _SLAB // cols) * (_SLAB // cols)
    arguments = [
        *(view.buffer for view in operands),
        Scratch(FLOAT32, (blocks, pitch)),
        pitch,
        matrices.count,
    ]
    shape = _ATTENDING_THREADS, _SLAB // cols, cols, _ATTENDING_STAGES, _NEAR_SCORES
    call = f"attend<{', '.join(map(str, shape))}>(Attention{{a}}, {', '.join(source[x] for x in arguments)});"
    shared = FLOAT32.itemsize * (_ATTENDING_STAGES * _SLAB + _NEAR_SCORES + _ATTENDING_THREADS // WARP)
    launch = source.launch(call, blocks, _ATTENDING_THREADS, shared, _ATTENDING_BLOCKS)
    # One sum of the chunks' totals covers 2**28 keys.
    return launch._replace(longest_count=dims.maximum(8 * mixing.depth, queries))


def _term(dtype: DType) -> DType:
    """Integers wrap, so any unsigned type that is wide enough gives their bits."""
    return dtype if dtype in WIDE_FLOATS else np.dtype(f"uint{8 * max(dtype.itemsize, 4)}")


def _in_fours(numbers: Iterable[Dim]) -> bool:
    return all(number % 4 == 0 for number in numbers)


def has_quads(view: View, axis: int) -> bool:
    """Whether an aligned group of four elements along the axis can be read, wherever its first can."""
    others = [stride for i, stride in enumerate(view.strides) if i != axis % len(view.shape)]
    return view.dtype.itemsize == 4 and view.strides[axis] == 1 and _in_fours([view.offset, *others])


def _describe(
    source: Source,
    name: str,
    work: Contraction,
    matrices: Matrices,
    pitch: Dim = 0,
    matrix: Encoded | None = None,
    byte_padding: int | None = None,
    **routines: Lowered,
) -> str:
    """The Product of tiles.cuh. With a `pitch`, zeros pad the left operand's rows to that length."""
    left, right = work.left, work.right
    assert right is not None
    source.include("gemm.cuh")
    columns = len(work.domain) - 1
    term_stride, col_stride = work.right_strides
    types = {"Left": left.dtype, "Right": right.dtype, "Result": work.dtype, "Term": _term(work.dtype)}
    constants = {
        "CHUNK": CHUNK,
        "LONG": work.dtype in WIDE_FLOATS and not dims.at_most(work.depth, CHUNK),
        "SHALLOW": typical(work.depth) <= _SHALLOW,
        "PADDED": len(work.coordinates),
        "LEFT_QUADS": has_quads(left, -1) and _in_fours([work.terms[-1] if pitch == 0 else pitch]),
        "RIGHT_QUADS": has_quads(right, columns) and _in_fours([dims.product(right.buffer.shape)]),
        "RIGHT_BY_COLS": 0 < abs(typical(term_stride)) < abs(typical(col_stride)),
        "EPILOGUE_ROWS": EPILOGUE_ROWS,
        "ENCODED": matrix is not None,
        "BYTES": byte_padding is not None,
        "PADDING": byte_padding or 0,
    }
    sizes = {
        "rows": matrices.rows,
        "cols": work.domain[-1],
        "depth": work.depth,
        "right_term_stride": term_stride,
        "right_col_stride": col_stride,
    }
    routines |= {
        "locate_row": matrices.locate_row(work.left_views),
        "locate_term": locate_term(work),
        "locate_right": matrices.locate_row([right]),
    }
    lengths = "".join(f"axis == {i} ? {source[length]} : " for i, (_, length) in enumerate(work.coordinates))
    members = [
        "const Arguments &a;",
        *(f"typedef {c_type(dtype)} {alias};" for alias, dtype in types.items()),
        f"typedef uint{32 if _has_short_coordinates(work) else 64}_t Coordinate;",
        *_number_members(source, constants, sizes),
        f"int64_t length(int axis) const {{ return {lengths}0; }}",
        f"auto encoded() const {{ return {describe_encoded(source, matrix)}; }}"
        if matrix
        else f"const Right *right() const {{ return {source[right.buffer]}; }}",
        *(routine(source, key, lowered) for key, lowered in routines.items()),
    ]
    return "\n".join([f"struct {name} {{", *members, "};"])


def _number_members(source: Source, constants: Mapping[str, int], sizes: Mapping[str, Dim]) -> list[str]:
    return [
        *(f"static constexpr int {key} = {value:d};" for key, value in constants.items()),
        *(f"int64_t {key}() const {{ return {source[size]}; }}" for key, size in sizes.items()),
    ]


def _has_short_coordinates(work: Contraction) -> bool:
    spans = [
        span
        for view, length in work.coordinates
        for span in (length, view.offset, *(size * stride for size, stride in zip(view.shape, view.strides)))
    ]
    return all(max(map(abs, dims.bounds(span))) < 2**28 for span in spans)
