"""One spelling of an array's bits, and its SHA-256."""

import hashlib
import sys
from importlib import import_module

import numpy as np

from oxfuse.numerics._types import Array, as_pairs, bit_width, is_float, is_integer, native, unsigned
from oxfuse.numerics.mode import ieee_mode


@ieee_mode()
def canonical_nans(array: Array) -> Array:
    """A row-major copy in which every NaN is the positive quiet NaN with an empty payload."""
    result = native(array).copy()
    if result.dtype.kind == "c":
        as_pairs(result)[...] = canonical_nans(as_pairs(result))
    if is_float(result.dtype):
        quiet = np.array(0x7FC00000, np.uint32).view(np.float32).astype(result.dtype)
        np.copyto(unsigned(result), unsigned(quiet), where=np.isnan(result))
    return result


def canonical_bits(array: Array) -> Array:
    """Each element's bits as an unsigned integer: one NaN, one `True`, and unused high bits clear.

    A complex array gains a last axis for its two parts.
    """
    dtype = array.dtype
    if dtype.kind == "c":
        return canonical_bits(as_pairs(native(array)))
    if dtype.kind == "b":
        return np.asarray(unsigned(array) != 0).astype(np.uint8)
    if not (is_float(dtype) or is_integer(dtype)):
        raise TypeError(f"the numerical contract defines no bits for {dtype}")
    bits = unsigned(canonical_nans(array))
    if bit_width(dtype) < 8:
        bits &= (1 << bit_width(dtype)) - 1
    return bits


def digest(array: Array) -> str:
    """The SHA-256, in hex, of the elements in row-major order, little-endian, with all NaNs alike.

    A bool is one byte, 0 or 1, and a type narrower than a byte fills the low bits of one. A string
    is the length of its UTF-8 as eight little-endian bytes, then that UTF-8. A complex number is its
    real part, then its imaginary part.
    """
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = import_module("oxfuse.torch.tensors").on_host(array)
    array = np.asarray(array)
    state = hashlib.sha256()
    if array.dtype.kind in "OSTU":
        for element in array.ravel().tolist():
            encoded = _utf8(element)
            state.update(len(encoded).to_bytes(8, "little") + encoded)
    else:
        bits = canonical_bits(array).ravel()
        state.update(bits.astype(bits.dtype.newbyteorder("<"), copy=False).data)
    return state.hexdigest()


def _utf8(element: object) -> bytes:
    if isinstance(element, bytes):
        return element
    if isinstance(element, str):
        return element.encode("utf-8", "surrogatepass")
    raise TypeError(f"an object array has a digest only if it holds strings, not {type(element).__name__}")
