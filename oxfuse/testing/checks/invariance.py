"""What must not reach the bits: threads, batches, padding and the caller's floating-point mode."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from oxfuse import ops
from oxfuse._kernels import processor
from oxfuse.graph.dtypes import Data
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.testing.case import Case, case, each_case
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect, expect_bits
from oxfuse.testing.target import Target

_HEADS, _WIDTH = 2, 24


def _encoder_layer(x: Array, mask: Array) -> Array:
    """Attention and a feed-forward block, on [batch, length, width]. `mask` is true at real positions."""
    sample = Sampler()

    def dense(x: Array, inner: int = _WIDTH, outer: int = _WIDTH) -> Array:
        return x @ (sample(inner, outer) / 4) + sample(outer)

    split = (*x.shape[:2], _HEADS, _WIDTH // _HEADS)
    q, k, v = (ops.permute_dims(ops.reshape(dense(x), split), (0, 2, 1, 3)) for _ in range(3))
    attended = nn.attention(q, k, v, ops.expand_dims(mask, (1, 2)))
    x = nn.layer_norm(x + dense(ops.reshape(ops.permute_dims(attended, (0, 2, 1, 3)), x.shape)))
    return nn.layer_norm(x + dense(nn.gelu(dense(x, outer=40)), inner=40), sample(_WIDTH), sample(_WIDTH))


@cache
def _encoder() -> Case:
    sample = Sampler(1)
    runs = [[sample(*shape, _WIDTH), sample(*shape, dtype=bool)] for shape in [(5, 13), (1, 1), (2, 70)]]
    runs[0][1][-1] = False  # A row with no real position.
    return case(_encoder_layer, *runs, shapes=[["batch", "length", _WIDTH], ["batch", "length"]])


@each_case
def check_an_encoder_layer() -> Iterator[Case]:
    yield _encoder()


def check_a_row_keeps_its_bits_in_any_batch(target: Target) -> None:
    model = target.compile(_encoder().graph)
    (x, mask), (wanted,) = _encoder().runs[0], _encoder().wanted[0]
    for rows in ([0], [3], [4, 1], [2, 0, 2, 1, 3, 4, 0]):
        expect_bits(model.run([x[rows], mask[rows]])[0], wanted[rows], f"the batch of rows {rows}")


def check_masked_padding_changes_no_real_position(target: Target) -> None:
    model, sample = target.compile(_encoder().graph), Sampler(2)
    x = sample(2, 11, _WIDTH)
    (wanted,) = model.run([x, np.ones((2, 11), bool)])
    for front, behind in [(0, 1), (0, 22), (0, 120), (1, 0), (27, 0), (40, 14)]:
        real = slice(front, front + 11)
        padded = sample(2, real.stop + behind, _WIDTH)
        mask = np.zeros(padded.shape[:2], bool)
        padded[:, real], mask[:, real] = x, True
        found = model.run([padded, mask])[0][:, real]
        expect_bits(found, wanted, f"with {front} positions in front and {behind} behind, the output")


def check_decoding_equals_prefill(target: Target) -> None:
    sample = Sampler()
    feeds = [sample(_HEADS, 35, 8) for _ in range(3)]
    shapes: list[list[int | str]] = [[_HEADS, length, 8] for length in ("new", "seen", "seen")]
    prefill = case(lambda q, k, v: nn.attention(q, k, v, causal=True), feeds, shapes=shapes)
    prefill.check(target)
    model, (q, k, v) = target.compile(prefill.graph), feeds
    for i in (0, 1, 15, 16, 32, 34):
        (found,) = model.run([q[:, i : i + 1], k[:, : i + 1], v[:, : i + 1]])
        expect_bits(found, prefill.wanted[0][0][:, i : i + 1], f"token {i}")


@cache
def _worth_sharing(scale: float = 1) -> Case:
    """Every kind of step, each large enough that a backend would give it to several threads."""
    sample = Sampler()
    weights, wide, indices = sample(130, 70), sample(130, 1500), sample.indices(500, 700)

    def function(x: Array) -> list[Array]:
        heads = ops.reshape(x, (10, 50, 130))
        products = [nn.relu(x @ weights), ops.window(x, 0, 0, 1) @ wide, heads @ heads.mT]
        sums = [ops.sum(ops.astype(x, "float64"), axis) for axis in (0, 1, None)]
        moves = [x.mT, ops.concat([x, x], axis=1), ops.take(x, indices, axis=0)]
        return [
            *products,
            *sums,
            *moves,
            x / 3 + x,
            nn.softmax(x),
            ops.argmax(x, 0),
            ops.cumulative_sum(x, 0),
        ]

    x: Data = sample(500, 130)
    x[::7] *= np.float32(scale)
    return case(function, [x])


def check_the_number_of_threads_changes_nothing(target: Target) -> None:
    for example in (_worth_sharing(), _encoder()):
        example.check(target, [{"threads": threads} for threads in (1, 2, 7)])


@contextmanager
def _careless_mode() -> Iterator[int]:
    """Flush subnormals and round towards zero, as a library built with fast-math may leave a thread."""
    mode = 0xFFC0 if platform.machine().lower() in ("x86_64", "amd64") else 0x1C00000  # MXCSR or FPCR
    previous = processor.enter_ieee_mode()
    processor.restore_mode(mode)
    try:
        yield mode
    finally:
        processor.restore_mode(previous)


def check_the_floating_point_mode_of_the_caller_changes_nothing(target: Target) -> None:
    example = _worth_sharing(scale=2.0**-135)
    with _careless_mode() as mode:
        outputs = target.compile(example.graph, threads=2).run(example.runs[0])
        after = processor.enter_ieee_mode()
    expect(after & mode == mode, "the run did not restore the caller's floating-point mode")
    for i, pair in enumerate(zip(outputs, example.wanted[0])):
        expect_bits(*pair, f"output {i}")
