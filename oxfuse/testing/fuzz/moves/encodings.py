"""Moves that multiply by, and pick rows of, weights that are kept narrow or quantized."""

import ml_dtypes
import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.ops.array import Array
from oxfuse.testing.fuzz.moves.contractions import with_epilogue
from oxfuse.testing.fuzz.moves.movement import indices_into
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import Sketch
from oxfuse.weights.affine import of_codes, of_stream
from oxfuse.weights.encoded import narrowed, widened
from oxfuse.weights.ggml import BLOCKS, ggml_weight
from oxfuse.weights.store import Weight

# Around the width of a panel, and of a group of codes. A matrix with a side below 32 is decoded at load.
_ROWS = (5, 32, 33, 48, 63, 64, 65, 130)
_DEPTHS = (7, 32, 32, 33, 48, 64, 64, 96, 130, 256, 256, 512)


def _narrow(s: Sketch, rows: int, depth: int) -> Weight:
    dtype, edges = s.choose((np.float16, ml_dtypes.bfloat16)), s.choose((0, 0, 0.01))
    if s.chance(0.3):
        return widened(Weight.of(s.sample(depth, rows).astype(dtype))).transposed()
    elements = s.sample(rows, depth).astype(dtype)
    special = np.asarray(s.sample.random.random(elements.shape) < edges)
    elements[special] = s.sample.bits(int(special.sum()), elements.dtype)
    return widened(Weight.of(elements))


def _blocks(s: Sketch, rows: int, depth: int) -> Weight:
    name = s.choose([name for name, (elements, _) in BLOCKS.items() if depth % elements == 0])
    elements, size = BLOCKS[name]
    blocks = s.sample.random.integers(0, 256, (rows, depth // elements, size), np.uint8)
    blocks[..., 1::2] &= 0xBF  # Wherever a float16 lies, it is finite.
    return ggml_weight(name, blocks.reshape(rows, -1))


def _affine(s: Sketch, rows: int, depth: int) -> Weight:
    bits, signed = s.choose((2, 4, 4, 8)), s.chance(0.4)
    name, lowest = f"{'' if signed else 'u'}int{bits}", -signed << bits - 1
    block = s.choose((1, 1, 1, 3, rows)), s.choose((16, 32, 32, 48, 128, 5, depth, depth))
    blocks = -(-rows // block[0]), -(-depth // block[1])

    def codes(*shape: int) -> Weight:
        numbers = s.sample.random.integers(lowest, lowest + (1 << bits), shape)
        return Weight.of(numbers.astype(getattr(ml_dtypes, name, name)))

    scales = Weight.of(s.sample(*blocks).astype(s.choose((np.float32, np.float16))))
    zeros = codes(*blocks) if s.chance(0.5) else s.choose((0, lowest + (1 << bits - 1)))
    if not signed and block[0] == 1 and s.chance(0.5):
        stream = s.sample.random.integers(0, 256, (rows, -(-blocks[1] * block[1] * bits // 8)), np.uint8)
        return of_stream(Weight.of(stream), bits, depth, scales, zeros, block[1])
    if s.chance(0.3):
        zeros = zeros.transposed() if isinstance(zeros, Weight) else zeros
        return of_codes(codes(depth, rows), scales.transposed(), zeros, (block[1], block[0])).transposed()
    return of_codes(codes(rows, depth), scales, zeros, block)


def _rounded(s: Sketch, rows: int, depth: int) -> Weight:
    return widened(narrowed(_affine(s, rows, depth)))


def _encoded(s: Sketch, depth: int) -> Array:
    """A float32 matrix whose rows are `depth` long."""
    return ops.constant(s.choose((_narrow, _blocks, _affine, _affine, _rounded))(s, s.choose(_ROWS), depth))


@move(2)
def encoded_layer(s: Sketch) -> Array:
    fitting = [x for x in s.values if x.ndim and x.dtype == FLOAT32 and x.shape[-1] in _DEPTHS]
    if fitting and s.chance(0.8):
        x = s.choose(fitting)
    else:
        batch = s.choose(((1,), (s.dim(),), (s.dim(),), (2, s.dim())))
        x = s.leaf((*batch, s.choose(_DEPTHS)), FLOAT32, constant=0.05)
    weights = _encoded(s, int(x.shape[-1]))
    if s.chance(0.15):
        weights = weights[s.choose((0, 1, 16)) :: s.choose((1, 1, 2, -1))]
    return with_epilogue(s, x @ weights.mT)


@move(1)
def encoded_embedding(s: Sketch) -> Array:
    """Rows of a table, which may also be the weights of the next product, as in a language model."""
    table = _encoded(s, s.choose(_DEPTHS))
    axis = s.choose((0, 0, 0, 0, 1))
    rows = ops.take(table, indices_into(s, table.shape[axis]), axis=axis)
    return rows @ table.mT if not axis and s.chance(0.4) else rows
