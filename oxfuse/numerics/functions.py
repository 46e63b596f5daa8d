"""The correctly rounded functions of one float32 (rule 6).

A float64 estimate brackets the true value. Where both ends of the bracket round to one float32, that
is the answer, whatever the estimate's last bits were. The few other inputs go to mpmath.
"""

import math
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from oxfuse.numerics._rounding import round_to_odd
from oxfuse.numerics._types import Array
from oxfuse.numerics.mode import ieee_mode

# Relative. An estimate may be 256 ulp out, where math libraries are within about 4, and still only
# about one input in a million is left undecided. An exact result, such as log2(8), or a nearly
# exact one, such as sin(x) for tiny x, is as far from a tie as can be.
_ERROR_BOUND = 2.0**-44
_PRECISION = 256  # Bits for mpmath. The hardest float32 inputs need fewer than 80.
_CHUNK = 16384  # Elements whose float64 temporaries stay in the cache.

_ERF_END = 4  # From here on erf rounds to 1: erfc(4) is about 2**-26.
_ERF_STEPS = 256  # Expansions per unit. Within 2**-9 of one, degree 5 leaves less than 2**-49.
_ERF_DEGREE = 5


@cache
def _erf_series() -> Array:
    """The Taylor coefficients of erf: a row for each power, a column for each centre."""
    centres = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    rows = [np.array([math.erf(centre) for centre in centres])]
    rows.append(2 / math.sqrt(math.pi) * np.exp(-centres * centres))
    for n in range(_ERF_DEGREE - 1):  # From erf'' = -2 x erf'.
        rows.append(-2 * (centres * (n + 1) * rows[n + 1] + n * rows[n]) / ((n + 1) * (n + 2)))
    return np.array(rows)


def _estimate_erf(x: Array) -> Array:
    size = np.minimum(np.abs(x), _ERF_END)
    step = np.rint(size * _ERF_STEPS)
    offset = size - step / _ERF_STEPS
    index = step.astype(np.intp)  # Arbitrary for NaN, hence "clip"; the offset keeps the NaN.
    value = np.zeros_like(x)
    for coefficients in _erf_series()[::-1]:
        value *= offset
        value += coefficients.take(index, mode="clip")
    return np.asarray(np.copysign(value, x))


_ESTIMATES: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": _estimate_erf,
}
FUNCTIONS: tuple[str, ...] = tuple(_ESTIMATES)


@ieee_mode()
def evaluate(name: str, x: Array) -> Array:
    """One of `FUNCTIONS` at each float32 of `x`, correctly rounded."""
    if name not in _ESTIMATES:
        raise ValueError(f"{name!r} is not one of the correctly rounded functions: {', '.join(FUNCTIONS)}")
    if x.dtype.type is not np.float32:
        raise TypeError(f"the correctly rounded {name} takes float32, not {x.dtype}")
    inputs = x.ravel()
    result, undecided = np.empty(x.size, np.float32), np.empty(x.size, bool)
    for start in range(0, x.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        estimate = _ESTIMATES[name](inputs[chunk].astype(np.float64))
        result[chunk] = estimate * (1 - _ERROR_BOUND)
        outer = (estimate * (1 + _ERROR_BOUND)).astype(np.float32)
        undecided[chunk] = np.abs(result[chunk]) < np.abs(outer)
    if undecided.any():
        distinct, places = np.unique(inputs[undecided], return_inverse=True)
        result[undecided] = _evaluate_precisely(name, distinct)[places]
    return result.reshape(x.shape)


_context_lock = threading.Lock()  # mpmath's functions change their context's precision as they run.
# A child must not inherit the lock, or the context, from a thread that was using it.
os.register_at_fork(
    before=_context_lock.acquire, after_in_parent=_context_lock.release, after_in_child=_context_lock.release
)


@cache
def _context() -> Any:
    import mpmath  # Slow to import, and most programs never get here.

    context = mpmath.MPContext()
    context.prec = _PRECISION
    return context


def _evaluate_precisely(name: str, inputs: Array) -> Array:
    with _context_lock:
        context = _context()
        function = (lambda x: context.log(x, 2)) if name == "log2" else getattr(context, name)
        values = [function(context.mpf(x)) for x in inputs.tolist()]
        nearest = [float(value) for value in values]
        loss = [float(value - rounded) for value, rounded in zip(values, nearest)]
    return round_to_odd(np.array(nearest), np.array(loss)).astype(np.float32)
