"""Products, convolutions and pools in one form: each result folds some terms, which lie at strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Node
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Position, unravel
from oxfuse.plan.space import product_space
from oxfuse.plan.views import View, dense_strides


@dataclass(frozen=True)
class Contraction:
    """The views span the axes of `domain`, and then those of `terms`."""

    dtype: DType
    domain: Shape
    """The results. For a window their last axis is split, into the groups and the channels of each."""
    terms: Shape
    left: View
    right: View | None
    """A pool has none. Its terms lie at equal steps."""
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
        """From one term to the next, and from one column to the next."""
        assert self.right is not None
        col, *terms = self.right.strides[len(self.domain) - 1 :]
        return next((stride for stride in reversed(terms) if stride != 0), 0), col

    def over_domain(self, view: View) -> View:
        """A view of the node's own result, with the last axis split like the domain's."""
        if len(view.shape) == len(self.domain):
            return view
        split = dense_strides(self.domain[-2:], view.strides[-1])
        return View(view.buffer, self.domain, (*view.strides[:-1], *split), view.offset)


def of_product(node: Node, left: View, right: View) -> Contraction:
    domain, depth = node.output.shape, node.inputs[1].shape[-2]

    def spread(view: View, axis: int) -> View:
        first = view.slice(len(view.shape) + axis, 0, 1, 1).broadcast(domain)
        return replace(first, shape=(*domain, depth), strides=(*first.strides, view.strides[axis]))

    return Contraction(node.output.dtype, domain, (depth,), spread(left, -1), spread(right, -2))


def of_window(node: Node, image: View, weights: View | None) -> Contraction:
    """`weights` is a matrix, with a row for each term."""
    batch, *pixels, channels = node.output.shape
    if weights is None:
        groups, width, terms = channels, 1, (*node.attributes["window"], 1)
    else:
        groups = node.attributes["groups"]
        width, terms = channels // groups, node.inputs[1].shape[:-1]
    domain = (batch, *pixels, groups, width)

    def view_of(source: View, offset: Dim, strides: Sequence[Dim]) -> View:
        shape = (*domain, *terms)
        moving = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
        return View(source.buffer, shape, moving, offset)

    starts, strides, dilations = (node.attributes[name] for name in ("starts", "strides", "dilations"))

    def sliding(offset: Dim, steps: Sequence[Dim]) -> View:
        """For an image that has these strides."""
        first, *spatial, last = steps
        start, slide, taps = ([a * b for a, b in zip(spatial, each)] for each in (starts, strides, dilations))
        return view_of(image, offset + dims.total(start), (first, *slide, terms[-1] * last, 0, *taps, last))

    coordinates = []
    for axis, length in enumerate(image.shape[1:-1]):
        reaches = (pixels[axis] - 1) * strides[axis], (terms[axis] - 1) * dilations[axis]
        corners = [starts[axis] + a + b for a in (0, reaches[0]) for b in (0, reaches[1])]
        if not all(dims.at_most(0, corner) and dims.at_most(corner + 1, length) for corner in corners):
            coordinates.append((sliding(0, [int(i == axis + 1) for i in range(len(image.shape))]), length))

    right = None
    if weights is not None:
        row, col = weights.strides
        steps = (0, *(0 for _ in pixels), width * col, col, *dense_strides(terms, row))
        right = view_of(weights, weights.offset, steps)
    left = sliding(image.offset, image.strides)
    return Contraction(node.output.dtype, domain, terms, left, right, coordinates)


def position_along(k: KernelBuilder, views: Sequence[View], axes: Sequence[int], index: Scalar) -> Position:
    """The position that a row-major index has among some axes of the views."""
    shape = (*(views[0].shape[axis] for axis in axes), 1)
    picked = [View(view.buffer, shape, (*(view.strides[axis] for axis in axes), 0)) for view in views]
    space = product_space(shape, picked, shared=())
    return unravel(k, index, [*space.outer, space.rows])
