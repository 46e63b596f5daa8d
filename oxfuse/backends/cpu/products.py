"""Lowers matrix products, attention, convolutions and pools."""

from dataclasses import replace
from functools import cache

from oxfuse._kernels.attention import Attention
from oxfuse._kernels.panels import Multiplier
from oxfuse._kernels.products import Product
from oxfuse._kernels.windows import Windowed
from oxfuse.backends.cpu.addresses import Addresses, Lowered, block_strides, program_operands
from oxfuse.backends.cpu.programs import compile_program
from oxfuse.backends.cpu.touches import compile_epilogue
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import WIDE_FLOATS, DType
from oxfuse.graph.model import Node
from oxfuse.plan.contents import contents
from oxfuse.plan.schedule import Step
from oxfuse.plan.space import product_space
from oxfuse.plan.views import View


@cache
def _multiplier(isa: str, dtype: DType, kind: str = "dense") -> Multiplier:
    return Multiplier(isa, dtype, kind)


def _as_left(view: View, domain: Shape) -> View:
    """The start of each row, for every result of that row."""
    return view.slice(len(view.shape) - 1, 0, 1, 1).broadcast(domain)


def _as_right(view: View, domain: Shape) -> View:
    """The start of each column, for every result of that column."""
    return view.slice(len(view.shape) - 2, 0, 1, 1).broadcast(domain)


def _row_bytes(right: View) -> Dim:
    return right.strides[-2] * right.dtype.itemsize


def _byte_kind(right: View) -> str:
    """Quantizers often keep weights within 7 bits, for which most processors have a faster instruction."""
    if not right.is_fixed:
        return "bytes"
    weights = contents(right)
    return "small_bytes" if weights.min(initial=0) >= -64 and weights.max(initial=0) <= 64 else "bytes"


def lower_matmul(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    group = step.group
    if group.scores is not None:
        return _attention(step, node, addresses, isa)
    left, given = (step.views[x] for x in node.inputs)
    multiplier = _multiplier(isa, node.output.dtype, "dense" if node.op == "matmul" else _byte_kind(given))
    # The kernel takes bytes four at a time.
    together = node.output.dtype.itemsize // given.dtype.itemsize
    right = addresses.packer.place(given, multiplier) if given.is_fixed else given
    operands = program_operands(step, group)
    views = [_as_left(left, group.domain), _as_right(right, group.domain), *operands.values()]
    space = product_space(group.domain, views, shared=[1])
    epilogue = compile_epilogue(
        group, block_strides(space, operands, 2), left.shape[-1], space.cols.size, isa
    )
    words = [1, given.shape[-2] // together, _row_bytes(given) * together, *addresses.of_space(space, views)]
    return Product(multiplier, *epilogue, given.is_fixed), words


def _attention(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    group, scores = step.group, step.group.scores
    assert scores is not None and scores.source is not None
    queries, keys, values = (step.views[x] for x in (*scores.source.inputs, node.inputs[1]))
    early, late = program_operands(step, scores), program_operands(step, group)
    views = [
        _as_left(queries, scores.domain),
        _as_right(keys, scores.domain),
        _as_right(values, group.domain),
        *early.values(),
        *late.values(),
    ]
    space = product_space(scores.domain, views, shared=[1, 2])
    weigh = compile_program(scores, block_strides(space, early, 3), isa, to_tile=True)
    epilogue = compile_program(group, block_strides(space, late, 3 + len(early)), isa)
    words = [keys.shape[-2], _row_bytes(keys), _row_bytes(values), group.domain[-1]]
    kernel = Attention(_multiplier(isa, keys.dtype), weigh, epilogue, len(early))
    return kernel, words + addresses.of_space(space, views)


def lower_windowed(step: Step, node: Node, addresses: Addresses, isa: str) -> Lowered:
    image, *weights = (step.views[x] for x in node.inputs)
    *pixels, channels = step.group.domain
    window = weights[0].shape[:-2] if weights else node.attributes["window"]
    kind, groups, depth = node.op, 1, weights[0].shape[-2] if weights else 1
    if weights:
        groups = node.attributes["groups"]
        depthwise = groups > 1 and (depth, channels) == (1, groups) and image.dtype in WIDE_FLOATS
        kind, groups = ("depthwise", 1) if depthwise else ("dense", groups)
    multiplier = _multiplier(isa, image.dtype, kind)

    # The groups become the first axis, so that each is a product of its own.
    domain = (groups, *pixels, channels // groups)
    left = View(image.buffer, domain, (depth * (groups > 1),) + (0,) * (len(domain) - 1), image.offset)
    right = _weights(weights[0], groups, addresses, multiplier) if weights else left
    operands = {value: _by_group(view, groups) for value, view in program_operands(step, step.group).items()}
    spread = replace(right, shape=domain, strides=(right.strides[0], *(0,) * len(pixels), right.strides[-1]))
    views = [left, spread, *operands.values()]
    space = product_space(domain, views, shared=[0, 1])
    terms = dims.product(window) * depth
    epilogue = compile_epilogue(step.group, block_strides(space, operands, 2), terms, space.cols.size, isa)

    starts, strides, dilations = (node.attributes[name] for name in ("starts", "strides", "dilations"))
    steps = [stride * image.dtype.itemsize for stride in image.strides]
    axes = list(
        map(list, zip(image.shape, pixels, (1, *window), (0, *starts), (1, *strides), (0, *dilations), steps))
    )
    inputs, outputs, taps, start, stride, dilation, _ = axes[-1]
    unpadded = dims.at_most(0, start) and dims.at_most(0, stride)
    unpadded &= dims.at_most(start + (outputs - 1) * stride + taps, inputs)
    if kind == "dense" and unpadded and dilation == 1 and image.strides[-2] == depth:
        # The taps of one line lie side by side, so they may as well be one long tap.
        depth, axes[-1][2] = depth * taps, 1
    words = [
        dims.product(axis[2] for axis in axes),
        depth,
        _row_bytes(right),
        *addresses.of_space(space, views),
    ]
    words += [len(axes), dims.product(pixels), *(word for axis in axes for word in axis)]
    return Windowed(multiplier, *epilogue, not weights or weights[0].is_fixed), words


def _by_group(view: View, groups: int) -> View:
    """[..., channels] as [groups, ..., the channels of a group]"""
    *leading, channels = view.shape
    width = channels // groups
    strides = (
        view.strides[-1] * width * (groups > 1),
        *view.strides[:-1],
        0 if width == 1 else view.strides[-1],
    )
    return View(view.buffer, (groups, *leading, width), strides, view.offset)


def _weights(view: View, groups: int, addresses: Addresses, multiplier: Multiplier) -> View:
    """A matrix for each group, packed if it is constant."""
    if view.is_fixed:
        return addresses.packer.place(view, multiplier, groups)
    depth, channels = dims.product(view.shape[:-1]), view.shape[-1]
    return _by_group(View(view.buffer, (depth, channels), (channels, 1), view.offset), groups)
