"""The vocabulary's public functions, and what NumPy calls them."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
"""The revisions of the array API standard that the vocabulary follows."""

# Each is imported on first use.
_EXTENSIONS = {"fft": "oxfuse.ops.fft", "linalg": "oxfuse.ops.matrices"}

_FAMILIES = {
    "creation": """arange empty empty_like eye full full_like linspace meshgrid ones ones_like
        zeros zeros_like""",
    "types": "astype",
    "arithmetic": """abs add ceil clip copysign divide floor floor_divide fma fmod maximum minimum multiply
        negative positive reciprocal remainder round sign signbit sqrt square subtract trunc""",
    "functions": """acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p log2 pow sin sinh
        tan tanh""",
    "derived": "atan2 hypot log10 logaddexp nextafter",
    "complex": "angle conj imag real",
    "logic": """bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor equal
        greater greater_equal isfinite isinf isnan less less_equal logical_and logical_not logical_or
        logical_xor not_equal where""",
    "manipulation": """broadcast_arrays broadcast_to concat diagonal expand_dims flip moveaxis pad
        permute_dims repeat reshape roll split squeeze stack swapaxes take tile tril triu unstack""",
    "indexing": "scatter scatter_along_axis take_along_axis",
    "searching": """argsort isin nonzero searchsorted sort unique_all unique_counts unique_inverse
        unique_values""",
    "reductions": "all any argmax argmin cumulative_prod cumulative_sum max mean min prod sum",
    "statistics": "count_nonzero diff std var",
    "products": "dot einsum matmul matrix_transpose outer tensordot vecdot",
}
STANDARD = tuple(sorted(" ".join(_FAMILIES.values()).split()))
"""Each returns an array, except that `broadcast_arrays`, `meshgrid`, `nonzero`, `split`, `unstack`,
`unique_all`, `unique_counts` and `unique_inverse` return a tuple."""

_EVERYDAY = """
    allclose append argwhere array_equal array_split atleast_1d atleast_2d average bincount block
    column_stack convolve copy corrcoef correlate cov cross deg2rad delete diag dstack exp2 flatnonzero
    fliplr flipud fmax fmin gradient histogram hstack identity inner interp isclose kron logspace median
    nan_to_num nanmax nanmean nanmedian nanmin nanpercentile nanquantile nanstd nansum nanvar percentile
    polyfit polyval ptp quantile rad2deg ravel sinc trace transpose trapezoid vander vdot vstack"""
EVERYDAY = frozenset(_EVERYDAY.split())
"""Those of `ops/everyday/`."""

_NUMPY_SPELLINGS = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "around": "round",
    "concatenate": "concat",
    "conjugate": "conj",
    "cumprod": "cumulative_prod",
    "cumsum": "cumulative_sum",
    "degrees": "rad2deg",
    "fabs": "abs",
    "fix": "trunc",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "radians": "deg2rad",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
}


def from_numpy(name: str) -> str | None:
    """Our name for a function of NumPy, if we have that function."""
    name = "a" + name[3:] if name.startswith("arc") else _NUMPY_SPELLINGS.get(name, name)
    if "." in name:
        extension, _, member = name.partition(".")
        return (
            name
            if extension in _EXTENSIONS and hasattr(import_module(_EXTENSIONS[extension]), member)
            else None
        )
    return name if name in STANDARD or name in EVERYDAY else None


def function_named(name: str) -> Callable[..., Any]:
    """A function of `ops`, such as `add`, or of an extension, such as `fft.rfft`."""
    # By name, since the vocabulary is written with the arrays that ask for it.
    extension, _, member = name.rpartition(".")
    home = (
        _EXTENSIONS[extension] if extension else "oxfuse.ops.everyday" if name in EVERYDAY else "oxfuse.ops"
    )
    module = sys.modules[home] if home == "oxfuse.ops" else import_module(home)
    function: Callable[..., Any] = getattr(module, member)
    return function
