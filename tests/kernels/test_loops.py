"""Every loop of the fused programs returns the reference's bits, on every instruction set."""

import ctypes
import itertools
import mmap
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from oxfuse._kernels.loops import Copy
from oxfuse._kernels.processor import instruction_sets
from oxfuse.backends.cpu.loops import computed_in, loops_for
from oxfuse.backends.reference.rules import RULES
from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import BOOL, CASTABLE, FLOAT32, FLOAT64, FLOATS, NUMBERS, WIDE_FLOATS
from oxfuse.graph.model import Value
from oxfuse.graph.primitives import PRIMITIVES, Kind, infer
from oxfuse.numerics._types import bit_width
from oxfuse.numerics.casts import cast
from oxfuse.numerics.digests import canonical_bits
from oxfuse.numerics.mode import ieee_mode
from oxfuse.numerics.reductions import CHUNK

DTYPES = sorted(CASTABLE, key=str)
ITEMS = [np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)]
CASTS = ("cast", "bitcast")
GUARD = 0xA5


def ops(*kinds):
    return [op for op, primitive in PRIMITIVES.items() if primitive.kind in kinds and op not in CASTS]


def attributes(op):
    if PRIMITIVES[op].kind is Kind.ELEMENTWISE:
        return {}
    return {"axis": 1} if op.startswith(("arg", "cumulative")) else {"axes": (1,)}


def signatures(op):
    """The operand types that the type rule of `op` allows, and the result type of each."""
    arities = (3,) if op == "where" else (1, 2, 3) if op in ops(Kind.ELEMENTWISE) else (1,)
    for dtype, arity in itertools.product(DTYPES, arities):
        dtypes = [BOOL, dtype, dtype] if op == "where" else [dtype] * arity
        try:
            [(result, _)] = infer(op, [Value(t, (1, 1)) for t in dtypes], attributes(op), lambda *_: None)
        except TypeRule:
            continue
        yield dtypes, result


@cache
def specials(dtype):
    """Values at which operations turn a corner. For a type of one byte, every bit pattern."""
    if dtype.itemsize == 1 and dtype in FLOATS:
        return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    if dtype.itemsize == 1:
        return np.arange(256, dtype=np.uint8).view(dtype)
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        values = [0, 0.5, 0.75, 1, 1.5, 2.5, 3, 2.0**23 - 0.5, 2.0**52 - 0.5, np.inf, np.nan]
        values += map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
        return cast(np.array([*values, *(-x for x in values)]), dtype)
    bits = 8 * dtype.itemsize
    values = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 256, 2 ** (bits - 1) - 1, 2 ** (bits - 1)]
    return np.array([sign * x % 2**64 for x in values for sign in (1, -1)], np.uint64).astype(dtype)


@cache
def pool(dtype):
    """Special values, arbitrary bits and small numbers, in equal shares."""
    if dtype.itemsize == 1 and dtype != BOOL:
        return specials(dtype)
    random = np.random.default_rng(2)
    anything = np.frombuffer(random.bytes(500 * dtype.itemsize), dtype)
    small = cast(random.normal(0, 3, 500), dtype)
    return np.concatenate([np.resize(specials(dtype), 500), anything, small])


def draw(random, dtype, shape):
    return pool(dtype)[random.integers(len(pool(dtype)), size=shape)]


def expect(op, operands, **given):
    # NumPy's answer for a true byte other than 1 depends on where in the array it stands.
    operands = [canonical_bits(x).view(BOOL) if x.dtype == BOOL else x for x in operands]
    with ieee_mode():
        return RULES[op](*operands, **(given or attributes(op)))


def guarded(shape, dtype, gap=0):
    """A matrix with `gap` elements between its rows, and the guard-filled bytes around it."""
    rows, cols = shape
    memory = np.full(rows * (cols + gap) * dtype.itemsize + 256, GUARD, np.uint8)
    return memory[128:-128].view(dtype).reshape(rows, cols + gap)[:, :cols], memory


def apply_loop(isa, op, operands, out):
    """Run the loops that a fused program would."""

    def apply(op, operands, dtype, out=None):
        *earlier, last = loops_for(op, tuple(x.dtype for x in operands), dtype, isa)
        for loop, between in earlier:
            loop(operands, result := np.empty(operands[0].shape, between))
            operands = [result]
        last.loop(operands, result := np.empty(operands[0].shape, dtype) if out is None else out)
        return result

    wanted = [computed_in(op, x.dtype) for x in operands]
    apply(
        op, [x if x.dtype == t else apply("cast", [x], t) for x, t in zip(operands, wanted)], out.dtype, out
    )


def check(op, operands, expected, gap=0, overwrite=None):
    """Run the loop on every instruction set, in place if `overwrite` numbers an operand."""
    wanted = canonical_bits(expected)
    for isa in instruction_sets():
        out, memory = guarded(expected.shape, expected.dtype, gap)
        given = list(operands)
        if overwrite is not None:
            out[...], given[overwrite] = operands[overwrite], out
        apply_loop(isa, op, given, out)
        wrong = canonical_bits(out) != wanted
        assert not wrong.any(), (isa, op, operands[-1].dtype, out.dtype, np.argwhere(wrong)[:5], out.shape)
        out.view(np.uint8)[...] = GUARD
        assert (memory == GUARD).all(), (isa, op, "wrote outside the result")


def laid_out(random, dtype, shape, layout):
    rows, cols = shape
    if layout == "spaced":
        return draw(random, dtype, (rows, cols + 3))[:, :cols]
    held = {"dense": shape, "row": (1, cols), "column": (rows, 1), "scalar": (1, 1)}[layout]
    return np.broadcast_to(draw(random, dtype, held), shape)


@pytest.mark.parametrize("op", ops(Kind.ELEMENTWISE))
def test_special_values_meet_in_every_combination(op):
    for dtypes, _ in signatures(op):
        values = [
            specials(dtype)[:: 17 if len(dtypes) == 3 and dtype.itemsize == 1 else 1] for dtype in dtypes
        ]
        operands = [x.reshape(1, -1) for x in np.meshgrid(*values)]
        check(op, operands, expect(op, operands))


@pytest.mark.parametrize("op", ops(Kind.ELEMENTWISE))
def test_operands_broadcast_in_every_way(op):
    random = np.random.default_rng(3)
    for dtypes, _ in signatures(op):
        if len(dtypes) == 3 and dtypes[-1] not in [*ITEMS[:2], *WIDE_FLOATS]:
            continue
        for layouts in itertools.product(["dense", "spaced", "row", "column", "scalar"], repeat=len(dtypes)):
            shape = random.choice([1, 3, 19]), random.choice([1, 21, 300])
            operands = [laid_out(random, dtype, shape, layout) for dtype, layout in zip(dtypes, layouts)]
            check(op, operands, expect(op, operands), gap=random.choice([0, 0, 2]))


@pytest.mark.parametrize("op", ops(Kind.ELEMENTWISE, Kind.SCAN))
def test_any_length_works_in_place(op):
    random = np.random.default_rng(4)
    for dtypes, result in signatures(op):
        shared = [k for k, dtype in enumerate(dtypes) if dtype == result] or [None]
        for cols in range(1, 50) if dtypes[-1] in WIDE_FLOATS else (1, 7, 33, 257):
            operands = [draw(random, dtype, (2, cols)) for dtype in dtypes]
            check(op, operands, expect(op, operands), gap=1, overwrite=shared[cols % len(shared)])


@cache
def cast_inputs(dtype):
    """Every value of a small type. For the others, values at and beside each target's ties and limits."""
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    exponents = np.arange(-152, 130) if dtype in FLOATS else np.arange(8 * dtype.itemsize)
    fractions = [*np.arange(0, 1, 2.0**-4), *(k * 2.0**-bits for bits in (8, 11, 24, 53) for k in (1, 3))]
    ties = np.outer(2.0**exponents, [1 + fraction for fraction in fractions]).ravel()
    ties = np.concatenate([ties, np.arange(0, 300, 0.5), [464, 61440, 65520]])
    bits = cast(np.concatenate([ties, -ties]), dtype).view(f"u{dtype.itemsize}")
    return np.concatenate([pool(dtype), *(near.view(dtype) for near in (bits - 1, bits, bits + 1))])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_a_cast_rounds_once_and_saturates(source):
    random = np.random.default_rng(5)
    for target in DTYPES:
        for x in (cast_inputs(source).reshape(1, -1), laid_out(random, source, (3, 270), "column")):
            check("cast", [x], expect("cast", [x], dtype=target), gap=1)
        if source.itemsize == target.itemsize:
            x = draw(random, source, (2, 300))
            expected = expect("cast", [x], dtype=target)
            for isa in instruction_sets():
                own = x.copy()
                apply_loop(isa, "cast", [own], own.view(target))
                assert (canonical_bits(own.view(target)) == canonical_bits(expected)).all()


@pytest.mark.parametrize("source", [dtype for dtype in DTYPES if dtype != BOOL], ids=str)
def test_a_bitcast_sees_one_nan(source):
    x = cast_inputs(source).reshape(1, -1)
    for target in set(DTYPES) - {BOOL}:
        if bit_width(source) == bit_width(target):
            check("bitcast", [x], expect("bitcast", [x], dtype=target))


def cancelling(random, dtype, shape):
    """Rows whose large terms cancel, so that the sum shows the order in which they were added."""
    x = random.normal(0, 1, shape)
    pairs = shape[1] // 3
    x[:, :pairs] *= 2.0**40
    x[:, pairs : 2 * pairs] = -x[:, :pairs]
    return random.permuted(x, axis=1).astype(dtype)


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_sums_keep_the_order_of_rule_4(op, dtype):
    random = np.random.default_rng(6)
    for cols in [*range(100), 384, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 5, 34 * CHUNK + 77]:
        x = cancelling(random, dtype, (2, cols))
        check(op, [x], expect(op, [x]), gap=cols % 2)


@pytest.mark.parametrize("op", ops(Kind.REDUCTION))
def test_rows_of_any_length_reduce(op):
    random = np.random.default_rng(7)
    for [dtype], _ in signatures(op):
        for cols in [*range(op.startswith("arg"), 36), 130]:
            x = laid_out(random, dtype, (9, cols), "spaced")
            check(op, [x], expect(op, [x]), gap=cols % 3)


@pytest.mark.parametrize("op", ["max", "min", "argmax", "argmin", "sum", "prod", "cumulative_sum"])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, BOOL], ids=str)
def test_one_odd_element_is_found_at_any_position(op, dtype):
    if dtype == BOOL and op not in ("max", "min", "argmax", "argmin"):
        dtype = np.dtype(np.int64)
    pairs = list(itertools.product([0.0, -0.0, 1.0, -1.0, np.nan], repeat=2))
    for cols in (1, 3, 16, 17, 63, 64, 65, 97, 145):
        x = cast(np.concatenate([np.where(np.eye(cols), odd, rest) for odd, rest in pairs]), dtype)
        check(op, [x], expect(op, [x]))


@pytest.mark.parametrize("op", ["prod", "cumulative_sum", "cumulative_prod"])
def test_running_results_accumulate_in_float64(op):
    x = np.random.default_rng(8).normal(1, 0.1, (3, 500)).astype(np.float32)
    check(op, [x], expect(op, [x]))


def strided_views(memory, rows, cols):
    """Matrices of one shape in a flat array: dense, spaced, stepping and reversed, and each transposed."""
    for height, width in ((rows, cols), (cols, rows)):
        for gap, step, direction in ((0, 1, 1), (3, 1, 1), (3, 1, -1), (0, 2, 1), (1, -1, 1)):
            wide = width * abs(step)
            view = memory[40:][: height * (wide + gap)].reshape(height, -1)[:, :wide][::direction, ::step]
            yield from (x for x in (view, view.T) if x.shape == (rows, cols))


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("dtype", ITEMS, ids=str)
def test_a_copy_takes_any_strides(isa, dtype):
    memory = np.frombuffer(np.random.default_rng(9).bytes(6000 * dtype.itemsize), dtype)
    for rows, cols in [(1, 1), (1, 37), (37, 1), (3, 70), (8, 16), (9, 7), (35, 17), (23, 100)]:
        sources = list(strided_views(memory, rows, cols))
        parts = [part for x in sources[:6] for part in (x[:1], x[:, :1], x[:1, :1])]
        for source in sources + [np.broadcast_to(part, (rows, cols)) for part in parts]:
            actual, wanted = np.zeros_like(memory), np.zeros_like(memory)
            for out, goal in zip(strided_views(actual, rows, cols), strided_views(wanted, rows, cols)):
                actual[:] = wanted[:] = 0
                Copy(dtype, isa)([source], out)
                goal[...] = source
                assert (actual == wanted).all(), (source.shape, source.strides, out.strides)


@pytest.fixture(scope="module")
def fenced_page():
    """One page of memory between two that stop the process if they are touched."""
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    for page in pages[::2]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    return pages[1]


@pytest.mark.parametrize("op", ["add", "less", "where", "exp", "sum", "max", "argmin"])
def test_nothing_is_read_beyond_a_block(op, fenced_page):
    fenced_page[:] = 1
    for dtypes, _ in signatures(op):
        for cols in range(1, 70) if dtypes[-1] in WIDE_FLOATS else [5] if dtypes[-1] in NUMBERS else []:
            for end in (slice(cols), slice(-cols, None)):
                operands = [fenced_page.view(dtype)[np.newaxis, end] for dtype in dtypes]
                check(op, operands, expect(op, operands))


def test_a_missing_instruction_set_is_named():
    with pytest.raises(ValueError, match="'mmx' is not"):
        Copy(FLOAT32, "mmx")
