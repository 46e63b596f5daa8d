"""The array API standard's Fourier transforms. Along each axis they have the bits of ONNX's DFT."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import COMPLEX, FLOAT64, FLOATS, as_dtype, complex_dtype, real_dtype
from oxfuse.ops import fourier
from oxfuse.ops.array import Array
from oxfuse.ops.axes import Axes, normal_axis
from oxfuse.ops.creation import iota
from oxfuse.ops.devices import check_device
from oxfuse.ops.elementwise import sqrt, where
from oxfuse.ops.parts import imag, make_complex, real
from oxfuse.ops.promotion import Operand, asarray, astype, result_type
from oxfuse.ops.recording import require
from oxfuse.ops.shapes import concat, expand_dims, moveaxis, split_sizes, stack, to_dim, to_shape

Lengths: TypeAlias = Sequence[Dim] | None
Norm: TypeAlias = str | None

_FORWARD, _INVERSE = -1, 1


def _length(n: Dim) -> Dim:
    length = to_dim(n)
    require(1, "is at most", length, lambda: f"a transform needs at least one point, not {length}")
    return length


def _check_norm(norm: Norm) -> None:
    if norm not in (None, "backward", "ortho", "forward"):
        raise InvalidAttribute(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}")


def _along(
    x: Operand,
    n: Dim | None,
    axis: int,
    norm: Norm,
    sign: int,
    *,
    from_half: bool = False,
    to_half: bool = False,
) -> Array:
    """One transform. Half of a spectrum stands for a whole that is its own mirrored conjugate."""
    _check_norm(norm)
    x = moveaxis(x, axis, -1)
    if to_half and x.dtype in COMPLEX:
        raise TypeRule(f"this transform takes real numbers, not {x.dtype}")
    signal = stack([real(x), imag(x)], -1) if x.dtype in COMPLEX else expand_dims(astype(x, FLOAT64), -1)
    length = _length(n if n is not None else 2 * (x.shape[-1] - 1) if from_half else x.shape[-1])
    signal = fourier.mirrored(signal, length) if from_half else fourier.with_length(signal, length)
    y = fourier.transform(signal, length // 2 + 1 if to_half else length, sign, 1 if from_half else 2)
    if norm == "ortho":
        y = y / sqrt(asarray(length, FLOAT64))
    elif (norm == "forward") == (sign == _FORWARD):
        y = y / length
    y = astype(y, real_dtype(complex_dtype(result_type(x, 0.0))))
    return moveaxis(y[..., 0] if from_half else make_complex(y[..., 0], y[..., 1]), -1, axis)


def fft(x: Operand, /, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The discrete Fourier transform along an axis, which is first cut or padded with zeros to `n` points.

    `norm` names the direction that divides by `n`. With "ortho", both divide by its square root.
    """
    return _along(x, n, axis, norm, _FORWARD)


def ifft(x: Operand, /, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `fft`."""
    return _along(x, n, axis, norm, _INVERSE)


def rfft(x: Operand, /, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The first `n // 2 + 1` frequencies of a real signal's `fft`."""
    return _along(x, n, axis, norm, _FORWARD, to_half=True)


def irfft(x: Operand, /, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `rfft`: a real signal of `n` points, by default an even number."""
    return _along(x, n, axis, norm, _INVERSE, from_half=True)


def hfft(x: Operand, /, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The real spectrum of a Hermitian signal of `n` points, from that signal's first half."""
    return _along(x, n, axis, norm, _FORWARD, from_half=True)


def ihfft(x: Operand, /, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `hfft`."""
    return _along(x, n, axis, norm, _INVERSE, to_half=True)


def _listed(axes: Axes, x: Array) -> list[int]:
    """As in NumPy, they may be an array, and may repeat."""
    given = range(x.ndim) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    return [normal_axis(axis, x.ndim) for axis in given]


def _steps(x: Array, s: Lengths, axes: Axes, least: int = 0) -> list[tuple[Dim | None, int]]:
    """The length and axis of each transform. A length of -1 keeps the axis whole."""
    lengths = None if s is None else to_shape(s)
    chosen = _listed(range(-len(lengths), 0) if axes is None and lengths is not None else axes, x)
    if len(chosen) < least:
        raise ShapeRule(f"a real transform needs an axis, and got none of the shape {dims.show(x.shape)}")
    if lengths is None:
        return [(x.shape[axis], axis) for axis in chosen[:-1]] + [(None, axis) for axis in chosen[-1:]]
    if len(lengths) != len(chosen):
        raise InvalidAttribute(f"{len(lengths)} lengths do not match {len(chosen)} axes")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, chosen)]


def _in_turn(x: Array, steps: Sequence[tuple[Dim | None, int]], norm: Norm, sign: int) -> Array:
    _check_norm(norm)
    for n, axis in steps:
        x = _along(x, n, axis, norm, sign)
    return astype(x, complex_dtype(result_type(x, 0.0)))


def fftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """`fft` along each of `axes`, from the last to the first. `s` has the `n` of each."""
    x = asarray(x)
    return _in_turn(x, _steps(x, s, axes)[::-1], norm, _FORWARD)


def ifftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """`ifft` along each of `axes`, from the last to the first."""
    x = asarray(x)
    return _in_turn(x, _steps(x, s, axes)[::-1], norm, _INVERSE)


def rfftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """`rfft` along the last of `axes`, and then `fftn` along the others."""
    *others, last = _steps(asarray(x), s, axes, least=1)
    return _in_turn(rfft(x, *last, norm), others[::-1], norm, _FORWARD)


def irfftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    """`ifft` along `axes` from the first on, but `irfft` along the last."""
    x = asarray(x)
    *others, last = _steps(x, s, axes, least=1)
    return irfft(_in_turn(x, others, norm, _INVERSE) if others else x, *last, norm)


def fft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """`fftn` along the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """`ifftn` along the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """`rfftn` along the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    """`irfftn` along the last two axes."""
    return irfftn(x, s, axes, norm)


def _frequencies(cycles: Array, n: Dim, d: Operand, dtype: DTypeLike | None, device: str | None) -> Array:
    check_device(device)
    dtype = result_type(d, 0.0) if dtype is None else as_dtype(dtype)
    if dtype not in FLOATS:
        raise TypeRule(f"frequencies are real floats, not {dtype}")
    return astype(astype(cycles, FLOAT64) * (1 / (astype(d, FLOAT64) * n)), dtype)


def fftfreq(
    n: Dim, /, d: Operand = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Array:
    """The frequency of each of `fft`'s results for `n` samples `d` apart, in float64 and rounded once."""
    place = iota(n := _length(n))
    return _frequencies(where(2 * place < n, place, place - n), n, d, dtype, device)


def rfftfreq(
    n: Dim, /, d: Operand = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Array:
    """The frequency of each of `rfft`'s results."""
    n = _length(n)
    return _frequencies(iota(n // 2 + 1), n, d, dtype, device)


def _halves_swapped(x: Operand, axes: Axes, odd_goes_first: bool) -> Array:
    x = asarray(x)
    for axis in _listed(axes, x):
        first = (x.shape[axis] + odd_goes_first) // 2
        x = concat(split_sizes(x, [first, x.shape[axis] - first], axis)[::-1], axis)
    return x


def fftshift(x: Operand, /, axes: Axes = None) -> Array:
    """With the frequency 0 moved to the middle."""
    return _halves_swapped(x, axes, odd_goes_first=True)


def ifftshift(x: Operand, /, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _halves_swapped(x, axes, odd_goes_first=False)
