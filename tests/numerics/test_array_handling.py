"""What every function of the package promises about the arrays that it takes and returns."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from oxfuse.numerics import arithmetic, casts, digests, functions, matmul, reductions
from oxfuse.numerics.mode import ieee_mode


def all_axes(reduce):
    return lambda x: reduce(x, tuple(range(x.ndim)))


def twice(function):
    return lambda x: function(x, x)


ANY_RANK = {
    "fma": (["f4", "f8"], lambda x: arithmetic.fma(x, x, x)),
    "divide": (["f4", "i4"], twice(arithmetic.divide)),
    "remainder": (["f4", "i4"], twice(arithmetic.remainder)),
    "maximum": (["f4", "i4"], twice(arithmetic.maximum)),
    "minimum": (["f4", "i4"], twice(arithmetic.minimum)),
    "shift_left": (["i4", "u2"], twice(arithmetic.shift_left)),
    "shift_right": (["i4", "u2"], twice(arithmetic.shift_right)),
    "bitcast": (["f4", "i4"], lambda x: casts.bitcast(x, np.uint32)),
    "canonical_nans": (["f4", "i4"], digests.canonical_nans),
    "erf": (["f4"], lambda x: functions.evaluate("erf", x)),
    "sum": (["f4", "f8", "i4"], all_axes(reductions.reduce_sum)),
    "mean": (["f4"], all_axes(reductions.reduce_mean)),
    "prod": (["f8", "i4"], all_axes(reductions.reduce_prod)),
    "max": (["f4", "i4"], all_axes(reductions.reduce_max)),
    "min": (["f4", "i4"], all_axes(reductions.reduce_min)),
    **{
        f"cast to {np.dtype(target)}": (["f2", "f4", "f8", "i8", "?"], lambda x, to=target: casts.cast(x, to))
        for target in (bool, np.uint8, ml_dtypes.int4, ml_dtypes.bfloat16, np.float32, np.float64)
    },
}
MATRICES = {
    "matmul": (["f4", "f8", "i4"], lambda x: matmul.matmul(x, x.T)),
    "argmax": (["f4", "i4"], lambda x: reductions.argmax(x, 1)),
    "argmin": (["f4", "i4"], lambda x: reductions.argmin(x, 1)),
    "cumulative_sum": (["f4", "f8", "i4"], lambda x: reductions.cumulative_sum(x, 0)),
    "cumulative_prod": (["f4", "f8", "i4"], lambda x: reductions.cumulative_prod(x, 0)),
}
CALLS = ANY_RANK | MATRICES


@pytest.mark.parametrize("name", CALLS)
def test_results_are_new_arrays_whatever_the_layout(exact, rng, name):
    dtypes, call = CALLS[name]
    shapes = [(5, 40), (0, 3), ()] if name in ANY_RANK else [(5, 40), (0, 3)]
    for dtype in map(np.dtype, dtypes):
        for shape in shapes:
            # Random bytes include subnormals, overflows and signalling NaNs. They are read-only too.
            x = np.frombuffer(rng.bytes(200 * dtype.itemsize), dtype)[: int(np.prod(shape))].reshape(shape)
            expected = call(x)
            assert type(expected) is np.ndarray
            assert not np.shares_memory(expected, x)
            strided = np.stack([x, x], axis=-1)[..., 0]
            for variant in (x.copy(order="F"), strided, x.byteswap().view(dtype.newbyteorder())):
                exact.check(call(variant), expected, expected.dtype)


def test_the_callers_numpy_settings_come_back():
    with np.errstate(all="raise"):
        before = np.geterr(), np.getbufsize()
        assert np.isinf(matmul.matmul(*np.full((2, 1, 1), 1e30, np.float32)))
        with pytest.raises(KeyError), ieee_mode():
            raise KeyError(np.ones(1) / 0)
        assert (np.geterr(), np.getbufsize()) == before


def test_importing_loads_nothing_heavy():
    script = (
        "import sys; from oxfuse.numerics import casts, functions, matmul;"
        "assert not {'mpmath', 'scipy', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
