"""PyTorch's tensors as oxfuse's arrays and back, without copies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from oxfuse import ops
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import Data, DType, as_dtype
from oxfuse.ops.array import Array

# PyTorch cannot hand these to NumPy, so they cross as integers of their width.
_AS_BITS = {
    dtype: torch.int16 if dtype.itemsize == 2 else torch.int8
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and "float" in str(dtype) and dtype.itemsize < 4 and dtype != torch.half
}


@cache
def element_type(dtype: torch.dtype) -> DType:
    return as_dtype(str(dtype).removeprefix("torch."))


@cache
def torch_type(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def shared(tensor: torch.Tensor) -> Any:
    """As a feed: a NumPy view, or for a GPU a tensor that DLPack will share."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_cuda:
        # A model takes complex numbers apart on the host.
        return tensor.cpu().numpy() if tensor.is_complex() else tensor
    if bits := _AS_BITS.get(tensor.dtype):
        return tensor.view(bits).numpy().view(element_type(tensor.dtype))
    return tensor.numpy()


def on_host(tensor: torch.Tensor) -> Data:
    array: Data = shared(tensor.detach().cpu())
    return array


def wrapped(result: Any) -> torch.Tensor:
    """A tensor that takes over the memory of a result."""
    if not isinstance(result, np.ndarray):
        return torch.from_dlpack(result)
    if (dtype := torch_type(result.dtype)) in _AS_BITS:
        return torch.from_numpy(result.view(element_type(_AS_BITS[dtype]))).view(dtype)
    return torch.from_numpy(result)


def are_apart(tensors: Sequence[torch.Tensor], count: int) -> bool:
    """Whether each of the first `count` shares its storage with no other."""
    addresses = [x.untyped_storage().data_ptr() for x in tensors]
    own = set(addresses[:count])
    return len(own) == count and own.isdisjoint(addresses[count:])


def device_of(operands: Iterable[tuple[torch.device, torch.dtype, int]]) -> torch.device:
    """Where work runs, given each operand's device, type and rank.

    Scalars, indices and masks on the CPU may stand beside tensors of any device.
    """
    elsewhere = {
        device
        for device, dtype, rank in operands
        if device.type != "cpu" or (rank and (dtype.is_floating_point or dtype.is_complex))
    }
    if len(elsewhere) > 1:
        raise RuntimeError(f"expected all tensors on one device, but found {sorted(map(str, elsewhere))}")
    return elsewhere.pop() if elsewhere else torch.device("cpu")


class Layout(NamedTuple):
    """How a tensor lies in memory. Graphs read and write row-major arrays, and transpose them for free."""

    order: tuple[int, ...]
    """Its axes, from the slowest to the fastest. Empty for row-major order."""
    repeated: tuple[int, ...] = ()
    """The axes that `expand` has stretched."""

    def stored(self, tensor: torch.Tensor) -> torch.Tensor:
        """Each element once, in the order of memory."""
        for axis in self.repeated:
            tensor = tensor.narrow(axis, 0, 1)
        return tensor.permute(self.order) if self.order else tensor

    def stored_shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self.repeated else shape[axis] for axis in self.order or range(len(shape)))

    def read(self, stored: Array, shape: Shape) -> Array:
        """The tensor, from its `stored` form."""
        x = ops.permute_dims(stored, np.argsort(self.order).tolist()) if self.order else stored
        return ops.broadcast_to(x, shape) if self.repeated else x

    def written(self, y: Array) -> Array:
        return ops.permute_dims(y, self.order) if self.order else y


@lru_cache(4096)
def layout_of(shape: Sequence[int], strides: tuple[int, ...]) -> Layout:
    repeated = tuple(axis for axis, size in enumerate(shape) if size > 1 and strides[axis] == 0)
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    by_stride = dict(zip(moving, sorted(moving, key=lambda axis: -strides[axis])))
    order = tuple(by_stride.get(axis, axis) for axis in range(len(shape)))
    return Layout(() if order == tuple(range(len(shape))) else order, repeated)


def dense_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """These strides if they leave no gap and no overlap, and otherwise dense ones in the same order."""
    dense, span = list(strides), 1
    for axis in reversed(layout_of(tuple(shape), tuple(strides)).order or range(len(shape))):
        if shape[axis] > 1 and 0 not in shape:
            dense[axis], span = span, span * shape[axis]
    return tuple(dense)
