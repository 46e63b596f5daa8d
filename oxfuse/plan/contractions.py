"""GEMMs, convolutions and pools in one form: each result folds some terms, which lie at strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Node, Value
from oxfuse.graph.views import View, dense_strides
from oxfuse.weights.encoded import Encoded, encoded


@dataclass(frozen=True)
class Contraction:
    """The views span the axes of `domain`, and then those of `terms`."""

    dtype: DType
    domain: Shape
    """The results. For a window their last axis is split, into the groups and the channels of each."""
    terms: Shape
    left: View
    right: View | None
    """A pool has none."""
    coordinates: Sequence[tuple[View, Dim]] = ()
    """Along each axis that may be padded: a term's place as an offset, and the length of the axis."""

    @property
    def depth(self) -> Dim:
        return dims.product(self.terms)

    @property
    def term_axes(self) -> range:
        return range(len(self.domain), len(self.domain) + len(self.terms))

    @property
    def left_views(self) -> list[View]:
        return [self.left, *(view for view, _ in self.coordinates)]

    @property
    def right_strides(self) -> tuple[Dim, Dim]:
        """From one term to the next, and from one column to the next. The terms must lie at equal steps."""
        assert self.right is not None
        col, *terms = self.right.strides[len(self.domain) - 1 :]
        return next((stride for stride in reversed(terms) if stride != 0), 0), col

    @property
    def batch_axes(self) -> list[int]:
        """Those of the domain along which the right operand is another matrix."""
        assert self.right is not None
        return [axis for axis in range(len(self.domain) - 1) if self.right.strides[axis] != 0]

    @property
    def matrices(self) -> View:
        """The right operand, with each of its matrices once: [*batch, *terms, columns]."""
        assert self.right is not None
        return self.right.transpose([*self.batch_axes, *self.term_axes, len(self.domain) - 1])

    @property
    def encoded_right(self) -> Encoded | None:
        """The right operand, if it is one matrix that stays narrow or quantized."""
        matrices = self.matrices
        return encoded(matrices.as_weight().transposed()) if matrices.is_fixed else None

    def with_matrices(self, matrices: View) -> Contraction:
        """With the right operand read from another place, whose shape is [*batch, depth, columns]."""
        *batch, row, col = matrices.strides
        along = dict(zip(self.batch_axes, batch, strict=True))
        leading = (along.get(axis, 0) for axis in range(len(self.domain) - 1))
        strides = (*leading, col, *dense_strides(self.terms, row))
        return replace(self, right=View(matrices.buffer, self.left.shape, strides, matrices.offset))

    def by_channel(self) -> Contraction:
        """Where each group has one channel: the same work, with the groups as the columns."""
        kept = [axis for axis in range(len(self.left.shape)) if axis != len(self.domain) - 1]
        right = self.right and self.right.transpose(kept)
        coordinates = [(view.transpose(kept), length) for view, length in self.coordinates]
        return Contraction(
            self.dtype, self.domain[:-1], self.terms, self.left.transpose(kept), right, coordinates
        )

    def first_term(self, view: View) -> View:
        """For each result, where its terms start in the left or right operand."""
        return view.transpose(range(len(self.domain)))

    def over_domain(self, view: View) -> View:
        """A view of the node's own result, with the last axis split like the domain's."""
        if len(view.shape) == len(self.domain):
            return view
        split = dense_strides(self.domain[-2:], view.strides[-1])
        return View(view.buffer, self.domain, (*view.strides[:-1], *split), view.offset)


class WindowAxis(NamedTuple):
    """Tap k of output o reads the input at start + o * stride + k * dilation, or padding if there is none."""

    inputs: Dim
    outputs: Dim
    taps: Dim
    start: Dim
    stride: Dim
    dilation: Dim

    @property
    def is_padded(self) -> bool:
        """Whether any tap may fall outside the input."""
        reaches = (self.outputs - 1) * self.stride, (self.taps - 1) * self.dilation
        corners = [self.start + a + b for a in (0, reaches[0]) for b in (0, reaches[1])]
        return not all(
            dims.at_most(0, corner) and dims.at_most(corner + 1, self.inputs) for corner in corners
        )


def window_axes(node: Node) -> tuple[WindowAxis, ...]:
    image, *weights = node.inputs
    window = weights[0].shape[:-2] if weights else node.attributes["window"]
    pads = node.attributes.get("pads")
    starts = node.attributes["starts"] if pads is None else [-pad for pad in pads]
    settings = starts, node.attributes["strides"], node.attributes["dilations"]
    return tuple(map(WindowAxis, image.shape[1:-1], node.output.shape[1:-1], window, *settings))


def of_matmul(result: Value, left: View, right: View) -> Contraction:
    domain, depth = result.shape, right.shape[-2]

    def spread(view: View, axis: int) -> View:
        first = view.slice(len(view.shape) + axis, 0, 1, 1).broadcast(domain)
        return replace(first, shape=(*domain, depth), strides=(*first.strides, view.strides[axis]))

    return Contraction(result.dtype, domain, (depth,), spread(left, -1), spread(right, -2))


def of_window(node: Node, image: View, weights: View | None) -> Contraction:
    axes = window_axes(node)
    batch, *pixels, channels = node.output.shape
    groups, depth = (node.attributes["groups"], weights.shape[-2]) if weights else (channels, 1)
    width = channels // groups if weights else 1
    domain, terms = (batch, *pixels, groups, width), (*(axis.taps for axis in axes), depth)

    def view_of(source: View, offset: Dim, strides: Sequence[Dim]) -> View:
        shape = (*domain, *terms)
        moving = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
        return View(source.buffer, shape, moving, offset)

    def sliding(offset: Dim, steps: Sequence[Dim]) -> View:
        """For an image that has these strides."""
        first, *spatial, last = steps
        start = dims.total(step * axis.start for step, axis in zip(spatial, axes))
        outputs = [step * axis.stride for step, axis in zip(spatial, axes)]
        taps = [step * axis.dilation for step, axis in zip(spatial, axes)]
        return view_of(image, offset + start, (first, *outputs, depth * last, 0, *taps, last))

    coordinates = [
        (sliding(0, [int(i == number) for i in range(len(image.shape))]), axis.inputs)
        for number, axis in enumerate(axes, 1)
        if axis.is_padded
    ]
    right = None
    if weights is not None:
        *along_terms, col = weights.strides
        right = view_of(weights, weights.offset, (0, *(0 for _ in pixels), width * col, col, *along_terms))
    return Contraction(
        node.output.dtype, domain, terms, sliding(image.offset, image.strides), right, coordinates
    )
