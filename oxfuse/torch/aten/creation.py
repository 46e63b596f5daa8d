"""New tensors, copies and conversions."""

from typing import Any

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64, INT64, INTEGERS
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import NATIVE, Result, Scalar, converted, rule

NATIVE.update(
    """_local_scalar_dense equal is_same_size is_pinned _pin_memory record_stream set_ lift_fresh sym_size
    sym_stride sym_numel sym_storage_offset _has_compatible_shallow_copy_type
    _assert_tensor_metadata _foreach_copy_ _foreach_zero_ nonzero masked_select""".split()
)


def filled(value: Array | Scalar, result: Result) -> Array:
    return ops.broadcast_to(converted(value, result.dtype), result.shape)


def _constant(value: int, *names: str) -> None:
    @rule(*names, native=True)
    def made(first: Any = None, second: Any = None, third: Any = None, *, result: Result) -> Array:
        return filled(value, result)


_constant(0, "zeros", "zeros_like", "new_zeros", "zero")
_constant(0, "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_constant(1, "ones", "ones_like", "new_ones")


@rule("full", "full_like", "fill", native=True)
def full(like: Any, value: Array, result: Result) -> Array:
    return filled(value, result)


@rule("new_full", native=True)
def new_full(like: Array, shape: Any, value: Array, result: Result) -> Array:
    return filled(value, result)


@rule("scalar_tensor", native=True)
def scalar_tensor(value: Array, result: Result) -> Array:
    return filled(value, result)


@rule("arange.start_step", "arange.start")
def arange(start: Scalar, end: Scalar, step: Scalar = 1, *, result: Result) -> Array:
    """`start + i * step`, in 64 bits."""
    dtype = INT64 if result.dtype in INTEGERS else FLOAT64
    return converted(start, dtype) + ops.astype(ops.iota(result.shape[0]), dtype) * converted(step, dtype)


@rule("arange.default")
def count_to(end: Scalar, result: Result) -> Array:
    return ops.iota(result.shape[0])


@rule("_to_copy", "prims.convert_element_type", widens=False)
def convert(x: Array, to: Any = None) -> Array:
    return x


@rule("copy", widens=False)
def copy(x: Array, source: Array, non_blocking: bool, result: Result) -> Array:
    return filled(source, result)
