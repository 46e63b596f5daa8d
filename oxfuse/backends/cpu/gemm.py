"""Lowers GEMMs, convolutions, pools and attention."""

from dataclasses import replace
from functools import cache
from typing import Any

from oxfuse._kernels.attention import AttentionKernel, Masking
from oxfuse._kernels.conv import ConvAxis, ConvKernel
from oxfuse._kernels.gemm import GemmKernel
from oxfuse._kernels.microkernels import KernelKind, MacroKernel
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.backends.cpu.bytecode import compile_bytecode, in_memory
from oxfuse.backends.cpu.loops import loops_for
from oxfuse.backends.cpu.packing import in_panels
from oxfuse.backends.cpu.panels import PackedGemm
from oxfuse.backends.cpu.post_ops import split_epilogue
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import WIDE_FLOATS, DType
from oxfuse.graph.views import Buffer, View, dense_strides, typical
from oxfuse.plan.contractions import Contraction, WindowAxis
from oxfuse.plan.nests import Nest, gemm_nest, with_more_rows
from oxfuse.plan.steps import Attention, Conv, Gemm
from oxfuse.plan.zero_points import without_zero_points

_POOLS = {"window_sum": KernelKind.SUM_POOL, "window_max": KernelKind.MAX_POOL}
_NARROW_BYTES, _TALL_BYTES = 16, 64
# So many rows repay the reading of a panel.
_ENOUGH_ROWS = 24
# A shorter sum does not repay transposing its results.
_MIN_NARROW_DEPTH = 8
# A smaller product does not repay AMX's detour through memory, and a deeper one needs too large a copy.
_MIN_AMX_DEPTH, _MAX_AMX_DEPTH, _MIN_AMX_ROWS = 96, 1 << 16, 6

AMX = "amx"
"""The instruction set that is AVX-512 with tile registers for products of bytes."""


def vectors_of(isa: str) -> str:
    return "avx512" if isa == AMX else isa


@cache
def _macro_kernel(kind: KernelKind, dtype: DType, isa: str, amx: bool = False) -> MacroKernel:
    return MacroKernel(kind, dtype, isa, loops_for("add", (dtype, dtype), dtype, isa)[0].loop, amx)


def _suits_amx(work: Contraction, nest: Nest) -> bool:
    deep = typical(work.depth) >= _MIN_AMX_DEPTH and dims.at_most(work.depth, _MAX_AMX_DEPTH)
    return deep and not dims.at_most(nest.rows.size, _MIN_AMX_ROWS - 1)


def _dense_kind(work: Contraction) -> KernelKind:
    row_bytes = work.domain[-1] * work.dtype.itemsize
    if work.dtype not in WIDE_FLOATS or not dims.at_most(row_bytes, _TALL_BYTES):
        return KernelKind.DENSE
    narrow = dims.at_most(row_bytes, _NARROW_BYTES) and typical(work.depth) >= _MIN_NARROW_DEPTH
    return KernelKind.NARROW if narrow else KernelKind.TALL


def _right(work: Contraction) -> View:
    assert work.right is not None
    return work.first_term(work.right)


def _term_bytes(work: Contraction) -> Dim:
    """From one row of the right operand to the next. A kernel takes bytes four rows at a time."""
    return work.right_strides[0] * work.dtype.itemsize


def _packed(
    work: Contraction, macro: MacroKernel, addressing: Addressing, isa: str
) -> tuple[Contraction, MacroKernel]:
    """With the right operand in panels. A column's stride then leads from one panel to the next."""
    weight = work.matrices.as_weight()
    panels = in_panels(weight, len(work.batch_axes), macro)
    elements = panels.memory.view(weight.dtype)
    buffer = Buffer(weight.dtype, elements.shape)
    addressing.add_constant(buffer, elements)
    addressing.forms.append(panels)
    *batch, size = elements.shape
    strides = (*dense_strides(tuple(batch), size), 0, work.depth)
    if panels.fits_7_bits:
        macro = _macro_kernel(KernelKind.SMALL_BYTES, work.dtype, isa)
    return work.with_matrices(View(buffer, (*batch, work.depth, weight.shape[-1]), strides)), macro


def _epilogue(step: Gemm, nest: Nest, isa: str) -> dict[str, Any]:
    return split_epilogue(step, in_memory(step.epilogue, nest, first=2), nest.cols.size, isa)._asdict()


def lower_gemm(step: Gemm, addressing: Addressing, isa: str, amx: bool) -> GemmKernel:
    work, of_bytes = step.work, step.nodes[0].op == "matmul_bytes"
    macro = _macro_kernel(KernelKind.BYTES if of_bytes else _dense_kind(work), work.dtype, isa)
    matrix = work.encoded_right
    if packed := matrix is None and work.matrices.is_fixed:
        work, macro = _packed(work, macro, addressing, isa)
    left = work.first_term(work.left)
    # A decoder finds its own operand.
    right = replace(left, strides=(0,) * len(left.shape)) if matrix else _right(work)
    views = [left, right, *step.epilogue.views()]
    nest = gemm_nest(work.domain, views, shared=[1])
    if not dims.at_most(_ENOUGH_ROWS, nest.rows.size):
        nest = with_more_rows(nest, shared=[1])
    if amx and of_bytes and _suits_amx(work, nest):
        macro = _macro_kernel(KernelKind.BYTES, work.dtype, isa, amx)
    return GemmKernel(
        addressing.loop_nest(nest, views),
        macro,
        taps=addressing.size(1),
        depth=addressing.size(work.depth // 4 if of_bytes else work.depth),
        right_row=addressing.size(_term_bytes(work)),
        packed=packed or isinstance(step, PackedGemm),
        decoder=addressing.decoder(matrix, isa) if matrix else None,
        **_epilogue(step, nest, isa),
    )


def lower_conv(step: Conv, addressing: Addressing, isa: str, amx: bool) -> ConvKernel:
    of_bytes, padding = step.nodes[0].op == "convolve_bytes", 0
    if of_bytes:
        step, padding = without_zero_points(step)
    work, image = step.work, step.image
    (batch, *_, groups, width), depth = work.domain, work.terms[-1]
    depthwise = groups != 1 and (depth, width) == (1, 1) and work.dtype in WIDE_FLOATS
    kind = _POOLS.get(step.nodes[0].op, KernelKind.DEPTHWISE if depthwise else _dense_kind(work))
    if of_bytes:
        kind = KernelKind.DEPTHWISE_BYTES if depth == 1 else KernelKind.BYTES
    dense = kind in (KernelKind.DENSE, KernelKind.NARROW, KernelKind.TALL, KernelKind.BYTES)
    macro, order = _macro_kernel(kind, work.dtype, isa), list(range(len(work.domain)))
    if dense:
        order.insert(0, order.pop(-2))  # With the groups first, each is a GEMM of its own.
    else:
        work, order = work.by_channel(), order[:-1]
    if work.right and work.matrices.is_fixed:
        work, macro = _packed(work, macro, addressing, isa)

    # The kernel finds each pixel's taps itself, from the image's first pixel.
    strides: list[Dim] = [0] * len(work.domain)
    if dense:
        strides[-2] = work.left.strides[len(work.domain) - 2]
    left = View(image.buffer, work.domain, tuple(strides), image.offset)
    views = [left, _right(work) if work.right else left, *map(work.over_domain, step.epilogue.views())]
    views = [view.transpose(order) for view in views]
    nest = gemm_nest(views[0].shape, views, shared=[0, 1])
    if amx and kind == KernelKind.BYTES and _suits_amx(work, nest):
        macro = _macro_kernel(kind, work.dtype, isa, amx)

    *axes, last = WindowAxis(batch, batch, taps=1, start=0, stride=1, dilation=0), *step.axes
    if dense and not last.is_padded and (last.dilation, image.strides[-2]) == (1, depth):
        # The taps of one line lie side by side, so they may as well be one long tap.
        depth, last = depth * last.taps, last._replace(taps=1)
    axes.append(last)
    return ConvKernel(
        addressing.loop_nest(nest, views),
        macro,
        axes=[
            _conv_axis(axis, stride * image.dtype.itemsize, addressing)
            for axis, stride in zip(axes, image.strides)
        ],
        taps=addressing.size(dims.product(axis.taps for axis in axes)),
        depth=addressing.size(depth // 4 if kind == KernelKind.BYTES else depth),
        padding=padding,
        right_row=addressing.size(_term_bytes(work) if work.right else 0),
        packed=not step.work.right or step.work.matrices.is_fixed,
        **_epilogue(step, nest, isa),
    )


def _conv_axis(axis: WindowAxis, step: Dim, addressing: Addressing) -> ConvAxis:
    sizes = {name: addressing.size(dim) for name, dim in axis._asdict().items()}
    return ConvAxis(step=addressing.size(step), **sizes)


def lower_attention(step: Attention, addressing: Addressing, isa: str) -> AttentionKernel:
    scoring, mixing = step.scoring, step.mixing
    early, late = step.softmax.views(), step.epilogue.views()
    given = [scoring.first_term(scoring.left), _right(scoring), _right(mixing), *(step.ranges or ())]
    views = [*given, *early, *late]
    nest = with_more_rows(gemm_nest(scoring.domain, views, shared=[1, 2]), shared=[1, 2])
    softmax = in_memory(step.softmax, nest, first=len(given))
    epilogue = in_memory(step.epilogue, nest, first=len(given) + len(early))
    masking = {None: Masking.NONE, True: Masking.ADDITIVE, False: Masking.EXCLUSIVE}
    return AttentionKernel(
        addressing.loop_nest(nest, views),
        _macro_kernel(KernelKind.DENSE, scoring.dtype, isa),
        softmax=compile_bytecode(step.softmax, softmax, isa, step.scores, in_place=True),
        softmax_operands=len(early),
        epilogue=compile_bytecode(step.epilogue, epilogue, isa, step.sums),
        depth=addressing.size(scoring.depth),
        width=addressing.size(mixing.domain[-1]),
        keys_row=addressing.size(_term_bytes(scoring)),
        values_row=addressing.size(_term_bytes(mixing)),
        isa=isa,
        masking=masking[step.nodes[0].attributes.get("additive")],
        multiply=loops_for("multiply", (scoring.dtype,) * 2, scoring.dtype, isa)[0].loop,
    )
