"""What the array API standard asks of a namespace besides arithmetic: conversions, and facts about itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.frontend.defaults import chosen_float
from oxfuse.frontend.lazy.tensor import DLPACK_HOST, Tensor, apply, tensor
from oxfuse.graph.dtypes import BOOL, COMPLEX, INT64, INTEGERS, WIDE_FLOATS, DType, as_dtype
from oxfuse.graph.limits import Limits
from oxfuse.ops.devices import DEVICE, check_device

__all__ = ["array", "asarray", "astype", "from_dlpack", "permute_dims"]


def _is_array_of(x: Any, dtype: DTypeLike | None) -> bool:
    """Whether `x` is one of ours already, of the kind that functions return here."""
    return type(x) is (ops.Array if ops.is_recording() else Tensor) and (
        dtype is None or as_dtype(dtype) == x.dtype
    )


def asarray(
    x: Any, dtype: DTypeLike | None = None, *, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """An array from anything array-like. Data is copied; one of ours of this type only with `copy=True`."""
    check_device(device)
    if not copy and _is_array_of(x, dtype):
        if isinstance(x, ops.Array):
            ops.asarray(x)  # It may belong to another trace.
        same: Tensor = x
        return same
    if copy is False:
        raise InvalidAttribute("`copy=False` needs an array of oxfuse that has the type already")
    return tensor(x, dtype)


def array(x: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """`asarray` with `copy=True`."""
    return asarray(x, dtype, device=device, copy=True)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in this order. As with `x.transpose`, an assignment to it reaches `x`."""
    return asarray(x).transpose(axes)


def astype(x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """Rounds once. A float becomes an integer by truncating and saturating, with 0 for NaN."""
    check_device(device)
    converted: Tensor = x if not copy and _is_array_of(x, dtype) else apply(ops.astype, (x, dtype), {})
    return converted


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array, which that library brings to the host if it lies elsewhere."""
    check_device(device)
    if isinstance(x, ops.ArrayMethods):
        return asarray(x, copy=copy)
    if copy is False:
        raise BufferError("a tensor cannot share the memory of an array that may change")
    return tensor(
        np.from_dlpack(x) if x.__dlpack_device__() == DLPACK_HOST else np.from_dlpack(x, device="cpu")
    )


class NamespaceInfo:
    """What `oxfuse.__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": Limits().max_rank}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        check_device(device)
        real = chosen_float()
        both = {"real floating": real, "complex floating": np.result_type(real, np.complex64)}
        return both | {"integral": INT64, "indexing": INT64}

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's element types by name, or those of a `kind` that `isdtype` knows."""
        check_device(device)
        every = [
            BOOL,
            *sorted(INTEGERS | WIDE_FLOATS | COMPLEX, key=lambda dtype: (dtype.kind, dtype.itemsize)),
        ]
        return {dtype.name: dtype for dtype in every if kind is None or ops.isdtype(dtype, kind)}
