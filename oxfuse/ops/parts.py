"""The real and imaginary parts of complex numbers (rule 14). Their arithmetic is in `ops/complex/`."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

from oxfuse.graph.dtypes import COMPLEX, complex_dtype, real_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.promotion import Operand, asarray, promote_to_float, result_type
from oxfuse.ops.recording import emit

Function = TypeVar("Function", bound=Callable[..., Array])


def is_complex(x: Operand) -> bool:
    return (x.value.dtype if type(x) is Array else result_type(x)).kind == "c"


def or_complex(function: Function) -> Function:
    """Send a call with a complex operand to the function of the same name in `ops.complex`."""

    @functools.wraps(function)
    def wrapper(*operands: Any) -> Any:
        if any(map(is_complex, operands)):
            return complex_form(function.__name__)(*operands)
        return function(*operands)

    return cast("Function", wrapper)


def complex_form(name: str) -> Callable[..., Array]:
    # By name, since that package is written with the real functions, and most programs never need it.
    function: Callable[..., Array] = getattr(import_module("oxfuse.ops.complex"), name)
    return function


def make_complex(real: Operand, imag: Operand, /) -> Array:
    """`real + imag * 1j` with no arithmetic, so that infinities and the signs of zeros stay."""
    x, y = promote_to_float(real, imag)
    dtype = real_dtype(complex_dtype(x.dtype))
    return emit("complex", asarray(x, dtype), asarray(y, dtype))


def real(x: Operand, /) -> Array:
    x = asarray(x)
    return emit("real", x) if x.dtype in COMPLEX else x


def imag(x: Operand, /) -> Array:
    """Of real numbers, zeros."""
    x = asarray(x)
    return emit("imag", x) if x.dtype in COMPLEX else emit("broadcast", asarray(0, x.dtype), shape=x.shape)


def conj(x: Operand, /) -> Array:
    """The complex conjugate. A real number is its own."""
    x = asarray(x)
    return emit("complex", real(x), -imag(x)) if x.dtype in COMPLEX else x


def each_part(function: Callable[..., Array], *operands: Array) -> Array:
    """A function of the real parts, joined with the same function of the imaginary parts."""
    return emit("complex", function(*map(real, operands)), function(*map(imag, operands)))
