"""The table of moves. A move adds a few nodes to a sketch, and returns the values that later ones may use.

It need not be careful about shapes: the sketch undoes a move that does not fit.
"""

from collections.abc import Callable

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Data
from oxfuse.graph.primitives import with_size
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.testing import signatures
from oxfuse.testing.data import DTYPES
from oxfuse.testing.fuzz.sketch import Move, Sketch, Unfit

MOVES: dict[str, Move] = {}
# Each name as many times as its weight. Hypothesis shrinks towards the front.
WEIGHTED: list[str] = []

_FLOATS = (FLOAT32, FLOAT64)
_NUMBERS = tuple(dtype for dtype in DTYPES if dtype != BOOL)


def move(weight: int) -> Callable[[Move], Move]:
    def register(function: Move) -> Move:
        MOVES[function.__name__] = function
        WEIGHTED.extend([function.__name__] * weight)
        return function

    return register


def _combined(s: Sketch, x: Array) -> Array:
    function = s.choose((ops.add, ops.add, ops.subtract, ops.multiply, ops.truncating_divide, ops.maximum))
    return function(*s.shuffled([x, s.companion(x)]))


def _activated(s: Sketch, x: Array) -> Array:
    return s.choose((nn.relu, nn.gelu, nn.sigmoid, ops.tanh) if x.dtype == FLOAT32 else (nn.relu,))(x)


@move(6)
def arithmetic(s: Sketch) -> Array:
    return _combined(s, s.pick(dtypes=_NUMBERS))


@move(8)
def elementwise(s: Sketch) -> Array:
    x = s.pick()
    call = s.choose(signatures.elementwise(x.dtype))
    if x.dtype in _FLOATS and len(call.operands) == 1 and s.chance(0.7):
        x = abs(x) + 1 if call.op == "acosh" else abs(x) / (abs(x) + 1)  # Inside the function's domain.
    operands = [*(s.companion(x, dtype) for dtype in call.operands[:-1]), x]
    return call(*(s.shuffled(operands) if len(set(call.operands)) == 1 else operands))


@move(1)
def activation(s: Sketch) -> Array:
    return _activated(s, s.pick(dtypes=_NUMBERS))


@move(2)
def select(s: Sketch) -> Array:
    x = s.pick()
    return ops.where(x < s.companion(x), *s.shuffled([x, s.companion(x)]))


@move(1)
def cast(s: Sketch) -> Array:
    return ops.astype(s.pick(), s.choose(DTYPES))


@move(5)
def reduction(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axes = tuple(sorted({s.axis(x) for _ in range(s.choose((1, 1, 1, 2, 4)))}))
    reduced = s.choose(signatures.over_axes(x.dtype))(x, axes=axes)
    if x.dtype != BOOL and s.chance(0.5):
        s.values.append(reduced)
        return x - reduced
    return ops.squeeze(reduced, axes) if s.chance(0.5) else reduced


@move(2)
def along_an_axis(s: Sketch) -> Array:
    x = s.pick(rank=1)
    return s.choose(signatures.along_an_axis(x.dtype))(x, axis=s.axis(x))


@move(3)
def normalization(s: Sketch) -> Array:
    x = s.pick(rank=1, dtypes=[FLOAT32])
    if s.chance(0.5):
        return s.choose((nn.softmax, nn.softmax, nn.log_softmax))(x, s.axis(x))
    return s.choose((nn.layer_norm, nn.rms_norm))(x, s.companion(x), axis=s.axis(x))


@move(6)
def product(s: Sketch) -> Array:
    x = s.pick(rank=2, dtypes=_NUMBERS)
    batch = s.stretched(x.shape[:-2]) if s.chance(0.4) else ()
    if s.chance(0.1):
        y = x @ x.mT
    elif s.chance(0.25):
        y = s.operand((*batch, s.dim(), x.shape[-2]), x.dtype) @ x
    else:
        y = x @ s.operand((*batch, x.shape[-1], s.dim()), x.dtype)
    for _ in range(s.choose((0, 0, 1, 2, 3))):  # An epilogue.
        y = s.choose((_combined, _combined, _activated))(s, y)
    return y


@move(1)
def projections(s: Sketch) -> list[Array]:
    """Several weights on one operand, which a backend may merge into one product."""
    x = s.pick(rank=2, dtypes=[FLOAT32])
    widths = [s.size()] * 3 if s.chance(0.5) else [s.size(), s.size()]
    return [x @ s.leaf((x.shape[-1], n), FLOAT32, 1) + s.leaf((n,), FLOAT32, 1) for n in widths]


@move(2)
def attention(s: Sketch) -> Array:
    x = s.pick(rank=2, dtypes=[FLOAT32])
    heads = s.choose([count for count in (1, 2, 3, 4) if x.shape[-1] % count == 0])
    memory = x if s.chance(0.5) else s.operand(with_size(x.shape, x.ndim - 2, s.dim()), FLOAT32)
    q, k, v = (
        ops.moveaxis(ops.reshape(y, (*y.shape[:-1], heads, y.shape[-1] // heads)), -2, -3)
        for y in (x, memory, s.operand(memory.shape, FLOAT32))
    )
    scores = (*q.shape[:-1], k.shape[-2])
    mask = s.operand(s.stretched(scores), s.choose((BOOL, FLOAT32))) if s.chance(0.6) else None
    attended = nn.attention(q, k, v, mask, causal=s.chance(0.3))
    return ops.reshape(ops.moveaxis(attended, -3, -2), x.shape) if s.chance(0.7) else attended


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
    x = s.pick(rank=1, dtypes=_NUMBERS)
    axis = s.axis(x)
    half = x.shape[axis] // 2
    first, second = ops.window(x, axis, 0, half), ops.window(x, axis, half, half)
    return _activated(s, first) * second if s.chance(0.5) else ops.concat([-second, first], axis=axis)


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


@move(2)
def gather(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis, dtype = s.choose(range(x.ndim)), s.choose((INT64, INT32))
    sizes = s.extents(x.shape[axis])
    if 0 in sizes:
        raise Unfit
    if s.chance(0.3):
        return ops.take(
            x, s.sample.indices(min(sizes), *s.choose(((), (1,), (5,), (2, 3))), dtype=dtype), axis=axis
        )

    def indices(run: int, shape: tuple[int, ...]) -> Data:
        return s.sample.indices(sizes[run], *shape, dtype=dtype)

    shape = tuple(s.dim() for _ in range(s.choose((0, 1, 1, 2))))
    return ops.take(x, s.input(shape, dtype, indices), axis=axis)


@move(1)
def positions(s: Sketch) -> Array:
    x = s.pick(rank=1, dtypes=_NUMBERS)
    axis = s.axis(x)
    along = ops.expand_dims(ops.iota(x.shape[axis]), list(range(1, x.ndim - axis)))
    return x * ops.astype(ops.asarray(x.shape[axis], INT64) - along, x.dtype)


@move(1)
def size_from_data(s: Sketch) -> Array:
    x = s.pick(rank=1)
    axis = s.axis(x)
    counts = [s.choose(range(size // 2, size + 1)) for size in s.extents(x.shape[axis])]
    count = ops.measure(s.input((), INT64, lambda run, _: np.array(counts[run], INT64)))
    s.symbols.update(dict.fromkeys(dims.symbols([count]), counts))
    return ops.window(x, axis, 0, count)
