"""New tensors, copies and conversions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import NATIVE, Result, Scalar, converted, rule

NATIVE.update(
    """_local_scalar_dense equal is_same_size is_pinned _pin_memory record_stream set_ lift_fresh sym_size
    sym_stride sym_numel sym_storage_offset _has_compatible_shallow_copy_type
    _assert_tensor_metadata _assert_scalar sym_constrain_range sym_constrain_range_for_size nonzero
    _has_same_storage_numel _lazy_clone _new_zeros_with_same_feature_meta dense_dim sparse_dim is_set_to lift
    masked_select from_file _print""".split()
)


def filled(value: Array | Scalar, result: Result) -> Array:
    return ops.broadcast_to(converted(value, result.dtype), result.shape)


def _constant(value: int, *names: str) -> None:
    @rule(*names, native=True)
    def made(first: Any = None, second: Any = None, third: Any = None, *, result: Result) -> Array:
        return filled(value, result)


_constant(0, "zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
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


@rule("eye", native=True)
def eye(rows: Dim, columns: Dim | None = None) -> Array:
    return ops.eye(rows, columns)


def _triangle(name: str, indices: Callable[..., Any]) -> None:
    @rule(name, native=True)
    def made(rows: Dim, columns: Dim, offset: Dim) -> Array:
        return ops.asarray(np.array(indices(int(rows), int(offset), int(columns))))


_triangle("tril_indices", np.tril_indices)
_triangle("triu_indices", np.triu_indices)


@rule("_to_copy", "prims.convert_element_type", widens=False)
def convert(x: Array, to: Any = None) -> Array:
    return x


@rule("copy", widens=False)
def copy(x: Array, source: Array, non_blocking: bool, result: Result) -> Array:
    return filled(source, result)


@rule("resize", "resize_as", native=True)
def resize(x: Array, like: Any, result: Result) -> Array:
    """New elements are zeros."""
    size = dims.product(result.shape)
    return ops.window(ops.concat([x, ops.zeros(size, x.dtype)], axis=None), 0, 0, size)
