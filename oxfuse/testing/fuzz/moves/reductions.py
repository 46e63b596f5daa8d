"""Moves that reduce, scan and normalize."""

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.testing import signatures
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import RUNS, Sketch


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


@move(1)
def long_row(s: Sketch) -> Array:
    """Several chunks, which threads may share."""
    lengths = (CHUNK, CHUNK + 1, 2 * CHUNK - 1, 4 * CHUNK + 33)
    length = s.symbol([s.choose((*lengths, 5)) for _ in range(RUNS)]) if s.chance(0.2) else s.choose(lengths)
    x = s.leaf((length,), s.choose((FLOAT32, FLOAT32, FLOAT64, INT32)), constant=0)
    return s.choose(signatures.over_axes(x.dtype))(x, axes=(0,))
