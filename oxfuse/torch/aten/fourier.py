"""Fourier transforms, with the bits of `ox.fft`. PyTorch derives their gradients."""

import torch
from torch import Tensor

from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops import fft
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.images import Ints
from oxfuse.torch.aten.table import rule
from oxfuse.torch.overrides import override

aten = torch.ops.aten

# ATen's 0, 1 and 2 divide by nothing, by the root of the length, and by the length.
_FORWARD = "backward", "ortho", "forward"
_INVERSE = _FORWARD[::-1]


@rule("_fft_c2c")
def complex_to_complex(x: Array, axes: Ints, scaling: int, forward: bool) -> Array:
    return (
        fft.fftn(x, None, axes, _FORWARD[scaling]) if forward else fft.ifftn(x, None, axes, _INVERSE[scaling])
    )


@rule("_fft_r2c")
def real_to_complex(x: Array, axes: Ints, scaling: int, half: bool) -> Array:
    return (fft.rfftn if half else fft.fftn)(x, None, axes, _FORWARD[scaling])


@rule("_fft_c2r")
def complex_to_real(x: Array, axes: Ints, scaling: int, length: Dim) -> Array:
    return fft.irfftn(x, [*[-1] * (len(axes) - 1), length], axes, _INVERSE[scaling])


@rule("fft_fftfreq")
def frequencies(n: Dim, spacing: float) -> Array:
    return fft.fftfreq(n, spacing, dtype=FLOAT64)


@rule("fft_rfftfreq")
def real_frequencies(n: Dim, spacing: float) -> Array:
    return fft.rfftfreq(n, spacing, dtype=FLOAT64)


def _centred(window: Tensor | None, length: int | None, points: int, like: Tensor) -> Tensor:
    length = points if length is None else length
    window = like.real.new_ones(length) if window is None else window
    require(0 < length <= points, f"win_length must lie in (0, {points}], unlike {length}")
    require(window.shape == (length,), f"the window must be a vector of win_length {length}")
    before = (points - length) // 2
    return torch.nn.functional.pad(window, (before, points - length - before))


# `torch.compile` has versions of these two of its own, whose sums differ from those of eager PyTorch.
override(aten.stft.center)(aten.stft.center.py_kernels[torch._C.DispatchKey.CompositeImplicitAutograd])


@override(aten.istft.default)
def istft(
    spectra: Tensor,
    points: int,
    hop: int | None = None,
    window_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    half: bool | None = None,
    length: int | None = None,
    as_complex: bool = False,
) -> Tensor:
    require(
        spectra.is_complex() and spectra.ndim in (2, 3), "istft takes complex spectra with two or three axes"
    )
    hop, half = points // 4 if hop is None else hop, spectra.shape[-2] != points if half is None else half
    require(spectra.shape[-2] == (points // 2 + 1 if half else points), "the frequencies do not fit n_fft")
    require(0 < hop <= (window_length or points), f"hop_length must lie in (0, win_length], unlike {hop}")
    window = _centred(window, window_length, points, spectra)
    require(not half if as_complex else not window.is_complex(), "the result cannot be real and complex")
    inverse = torch.fft.ifft if as_complex else torch.fft.irfft
    frames = inverse(spectra.mT, points, norm="ortho" if normalized else None) * window
    total, first = points + hop * (frames.shape[-2] - 1), points // 2 if center else 0

    def overlapped(frames: Tensor) -> Tensor:
        added = aten.unfold_backward(frames, [*frames.shape[:-2], total], frames.ndim - 2, points, hop)
        return added[..., first : total - first if length is None else first + length]

    envelope = overlapped((window * window).expand(frames.shape[-2:]))
    torch._assert_async(envelope.abs().min() >= 1e-11, "istft: the windows do not cover the signal")
    signal = overlapped(frames) / envelope
    return signal if length is None else torch.nn.functional.pad(signal, (0, length - signal.shape[-1]))
