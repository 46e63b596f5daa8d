"""Discrete Fourier transforms, for traced functions and lazy tensors."""

from oxfuse.frontend.vocabulary import public as _public
from oxfuse.ops import fft as _fft

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

fft = _public(_fft.fft, __name__)
fft2 = _public(_fft.fft2, __name__)
fftfreq = _public(_fft.fftfreq, __name__)
fftn = _public(_fft.fftn, __name__)
fftshift = _public(_fft.fftshift, __name__)
hfft = _public(_fft.hfft, __name__)
ifft = _public(_fft.ifft, __name__)
ifft2 = _public(_fft.ifft2, __name__)
ifftn = _public(_fft.ifftn, __name__)
ifftshift = _public(_fft.ifftshift, __name__)
ihfft = _public(_fft.ihfft, __name__)
irfft = _public(_fft.irfft, __name__)
irfft2 = _public(_fft.irfft2, __name__)
irfftn = _public(_fft.irfftn, __name__)
rfft = _public(_fft.rfft, __name__)
rfft2 = _public(_fft.rfft2, __name__)
rfftfreq = _public(_fft.rfftfreq, __name__)
rfftn = _public(_fft.rfftn, __name__)
