"""Checks a kernel's arguments, whatever is to run it, and launches it."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from oxfuse.errors import InputCount, InputType, InvalidAttribute, OutOfMemory, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.dtypes import Data
from oxfuse.graph.sizes import Sizes
from oxfuse.kernel.builder import as_index, count
from oxfuse.kernel.interpreter import interpret
from oxfuse.kernel.operands import literal
from oxfuse.kernel.ssa import Kernel, Storage, Variable


def launch(
    kernel: Kernel,
    *arguments: Any,
    groups: int | None = None,
    group: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> None:
    """Run a kernel on an array for each buffer and a number for each scalar. It writes in place.

    `groups` is the size of the grid, and `group` runs just that one of them. `sizes` has the value of
    each symbol in a lowered program's shapes.
    """
    known, groups = grid(kernel, groups, sizes or {})
    if group is not None and count(group, "group", 0) >= groups:
        raise InvalidAttribute(f"there is no group {group} in a grid of {groups}")
    if any(isinstance(x, DeviceBuffer) for x in arguments):
        raise InvalidAttribute("the interpreter takes NumPy arrays, not those of a device")
    bound = bind(kernel, arguments, known)
    try:
        interpret(kernel, bound, groups, range(groups) if group is None else range(group, group + 1))
    except MemoryError as error:
        raise OutOfMemory(str(error)) from None


def grid(kernel: Kernel, groups: int | None, given: Mapping[str, int]) -> tuple[Sizes, int]:
    """The checked sizes, and the number of groups."""
    if missing := dims.symbols([kernel.groups, *kernel.extents.values()]) - given.keys():
        raise InvalidAttribute(f"`sizes` lacks {', '.join(f'`{name}`' for name in sorted(missing))}")
    sizes = Sizes({name: count(size, f"the size `{name}`", 0) for name, size in given.items()})
    return sizes, count(sizes[kernel.groups] if groups is None else groups, "groups", 0)


def bind(kernel: Kernel, arguments: Sequence[Any], sizes: Sizes) -> dict[Variable, Any]:
    """The value of each parameter and extent. A buffer that is written shares memory with no other."""
    names, stored = kernel.parameters, kernel.operands_of("store")
    if len(arguments) != len(names):
        problem = f"the kernel takes {len(names)} arguments, {list(names.values())}, not {len(arguments)}"
        raise InputCount(problem, expected=len(names), found=len(arguments))
    bound = {
        x: _number(x, name, given) if x.storage is Storage.SCALAR else _elements(x, name, given, x in stored)
        for (x, name), given in zip(names.items(), arguments)
    }
    for x, other in permutations(bound, 2):
        if x in stored and _overlap(bound[x], bound[other]):
            raise InvalidAttribute(f"`{names[x]}` is written, so it cannot overlap `{names[other]}`")
    return bound | {x: np.array(as_index(sizes[dim])) for x, dim in kernel.extents.items()}


def _overlap(a: Data | DeviceBuffer, b: Data | DeviceBuffer) -> bool:
    if isinstance(a, DeviceBuffer) and isinstance(b, DeviceBuffer):
        a_end, b_end = (x.address + math.prod(x.shape) * x.dtype.itemsize for x in (a, b))
        return max(a.address, b.address) < min(a_end, b_end)
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


def _number(x: Variable, name: str, given: object) -> Data:
    try:
        return literal(given, x.dtype)
    except TypeRule:
        raise _wrong_type(name, f"a number of type {x.dtype}", repr(given)) from None


def _elements(x: Variable, name: str, given: object, written: bool) -> Data | DeviceBuffer:
    if not isinstance(given, np.ndarray | DeviceBuffer):
        raise _wrong_type(name, f"an array of {x.dtype}", type(given).__name__)
    if given.dtype != x.dtype:
        raise _wrong_type(name, str(x.dtype), str(given.dtype))
    if isinstance(given, DeviceBuffer):
        return given
    if written and not (given.flags.writeable and given.flags.c_contiguous):
        raise InvalidAttribute(f"`{name}` is written, so it must be a writable array in row-major order")
    return np.asarray(given).ravel()


def _wrong_type(name: str, expected: str, found: str) -> InputType:
    return InputType(f"`{name}` must be {expected}, not {found}", name=name, expected=expected, found=found)
