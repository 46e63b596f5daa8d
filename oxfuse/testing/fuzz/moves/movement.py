"""Moves that rearrange, pick and place elements."""

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT32, INT64, NUMBERS, WIDE_FLOATS
from oxfuse.graph.primitives import with_size
from oxfuse.ops.array import Array
from oxfuse.testing.fuzz.moves.elementwise import activated
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import Sketch, Unfit


@move(4)
def transpose(s: Sketch) -> Array:
    x = s.pick(rank=2)
    return ops.permute_dims(x, s.shuffled(range(x.ndim)))


@move(4)
def reshape(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.axis(x)
    size = x.shape[axis]
    merged = (
        *x.shape[: max(axis - 1, 0)],
        dims.product(x.shape[max(axis - 1, 0) : axis + 1]),
        *x.shape[axis + 1 :],
    )
    factors = [n for n in (1, 2, 3, 4, 8) if size % n == 0]
    split = [with_size(x.shape, axis, *s.shuffled([n, size // n])) for n in factors]
    return ops.reshape(x, s.choose([merged, merged, s.choose(split), s.choose(split), s.shuffled(x.shape)]))


@move(3)
def window(s: Sketch) -> Array:
    x = s.pick(rank=1)
    step = s.choose((1, 1, 1, 2, 3, -1, -1, -2))
    near, far = s.choose((None, None, 0, 1, 2)), s.choose((None, None, -1, -2, 5, 17))
    return ops.slice_axis(x, s.axis(x), *((near, far) if step > 0 else (far, near)), step)


@move(1)
def halves(s: Sketch) -> Array:
    """Split and join again, as gated units and rotary embeddings do."""
    x = s.pick(rank=1, dtypes=NUMBERS)
    axis = s.axis(x)
    half = x.shape[axis] // 2
    first, second = ops.window(x, axis, 0, half), ops.window(x, axis, half, half)
    return activated(s, first) * second if s.chance(0.5) else ops.concat([-second, first], axis=axis)


@move(1)
def broadcast(s: Sketch) -> Array:
    x = s.pick()
    sizes = [s.size(), *(dim for y in s.values for dim in y.shape)]
    x = ops.expand_dims(x, s.choose(range(x.ndim + 1)))
    return ops.broadcast_to(x, [s.choose(sizes) if dim == 1 else dim for dim in x.shape])


@move(2)
def concatenate(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.axis(x)
    sizes = [s.choose((x.shape[axis], s.dim())) for _ in range(s.choose((1, 1, 2)))]
    return ops.concat(
        s.shuffled([x, *(s.operand(with_size(x.shape, axis, n), x.dtype) for n in sizes)]), axis=axis
    )


def indices_into(s: Sketch, size: Dim) -> Array:
    sizes, dtype = s.extents(size), s.choose((INT64, INT32))
    if 0 in sizes:
        raise Unfit
    if s.chance(0.3):
        return ops.asarray(s.sample.indices(min(sizes), *s.choose(((), (1,), (5,), (2, 3))), dtype=dtype))
    shape = tuple(s.dim() for _ in range(s.choose((0, 1, 1, 2))))
    return s.input(shape, dtype, lambda run, shape: s.sample.indices(sizes[run], *shape, dtype=dtype))


@move(2)
def gather(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.choose(range(x.ndim))
    indices = indices_into(s, x.shape[axis])
    if s.chance(0.3):  # So `take_along_axis` checks its indices.
        indices = ops.take(ops.iota(x.shape[axis]), indices)
    return ops.take(x, indices, axis=axis)


@move(1)
def weighted_gather(s: Sketch) -> Array:
    x = s.pick(rank=1, dtypes=WIDE_FLOATS)
    axis = s.choose(range(x.ndim))
    picks = indices_into(s, x.shape[axis])
    indices = ops.stack([ops.astype(picks, INT64) + tap for tap in range(s.choose((1, 2, 5)))])
    weights = s.operand(indices.shape, x.dtype)
    return ops.weighted_take(x, indices, weights, axis=axis, from_left=s.chance(0.5))


@move(2)
def scatter(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.choose(range(x.ndim))
    indices = indices_into(s, x.shape[axis])
    updates = s.operand(with_size(x.shape, axis, *indices.shape), x.dtype)
    combine = s.choose(("copy", "add", "multiply", "maximum", "minimum"))
    return ops.scatter(x, indices, updates, axis, combine=combine)


@move(2)
def update_state(s: Sketch) -> list[Array]:
    """An input's next value, which takes its memory if that is donated and no other reader is left."""
    x = s.pick(rank=1, dtypes=NUMBERS)
    state = s.leaf(x.shape, x.dtype, constant=0)

    def updated(y: Array) -> Array:
        match s.choose(("scatter", "scatter", "elementwise", "elementwise", "centred", "mirrored")):
            case "scatter":
                indices = indices_into(s, y.shape[0])
                rows = ops.take(x, indices, axis=0) - s.choose((x, y, state))[-1]
                return ops.scatter(y, indices, rows, combine=s.choose(("copy", "add")))
            case "elementwise":
                return activated(s, y) + s.choose((x, x * state))
            case "centred":
                return x + y - ops.sum(y, axis=s.axis(y), keepdims=True, dtype=y.dtype)
        return x + y * ops.flip(state, axis=s.axis(y))

    following = updated(updated(state)) if s.chance(0.4) else updated(state)
    readers = [lambda: ops.flip(state), lambda: state * x, lambda: ops.flip(following) - state]
    return s.shuffled([following, s.choose(readers)()]) if s.chance(0.4) else [following]
