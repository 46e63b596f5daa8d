"""Launches a user's own kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from oxfuse.backends.cuda.arrays import DeviceArray, adopt, check_placed
from oxfuse.backends.cuda.device import Device, call, download
from oxfuse.backends.cuda.expressions import bits, c_type
from oxfuse.backends.cuda.launches import run_once
from oxfuse.backends.cuda.source import FAULT, Source
from oxfuse.backends.cuda.statements import BAD_INDEX, BAD_STEP, checked_launch
from oxfuse.errors import BackendError, IndexOutOfRange, InvalidAttribute
from oxfuse.graph.views import Buffer
from oxfuse.kernel.builder import as_index
from oxfuse.kernel.launching import bind, grid
from oxfuse.kernel.ssa import Kernel, Storage

_MAX_LANES = 1024


def launch(
    device: Device, kernel: Kernel, arguments: Sequence[Any], groups: int | None, sizes: Mapping[str, int]
) -> None:
    if kernel.lanes > _MAX_LANES:
        raise BackendError(f"a group on a GPU has at most {_MAX_LANES} lanes, not {kernel.lanes}")
    bound_sizes, groups = grid(kernel, groups, sizes)
    stored = kernel.operands_of("store")
    written = {i for i, x in enumerate(kernel.parameters) if x in stored}
    bound = bind(kernel, [adopt(x, i in written) or x for i, x in enumerate(arguments)], bound_sizes)

    source, names, lengths, arrays = Source(), {}, {}, {}
    for x in kernel.parameters:
        if x.storage is Storage.SCALAR:
            word = source.argument(int(as_index(int(bits(bound[x])))))
            names[x] = f"from_bits<{c_type(x.dtype)}>({word})"
        else:
            arrays[x] = Buffer(x.dtype, ())
            names[x], lengths[x] = source[arrays[x]], source.argument(int(np.prod(bound[x].shape)))
    checked = checked_launch(source, kernel, names, lengths, groups)
    if checked.shared_bytes > (most := device.properties.shared_bytes):
        raise BackendError(
            f"a group needs {checked.shared_bytes:,} bytes of local memory; the GPU has {most:,}"
        )

    fault = np.zeros(FAULT.shape, FAULT.dtype)
    host = {FAULT: fault} | {
        buffer: bound[x] for x, buffer in arrays.items() if isinstance(bound[x], np.ndarray)
    }
    with device:
        blocks = {buffer: device.upload(array) for buffer, array in host.items()}
        addresses = {buffer: block.address for buffer, block in blocks.items()}
        for x, buffer in arrays.items():
            if isinstance(array := bound[x], DeviceArray):
                check_placed(array, device)
                addresses[buffer] = array.address
        run_once(device, checked, bound_sizes, addresses)
        for buffer in host.keys() & {FAULT, *(arrays.get(x) for x in stored)}:
            download(addresses[buffer], host[buffer], 0)
        call(driver.cuStreamSynchronize, 0)
    _raise_fault(kernel, *fault[:3].tolist())


def _raise_fault(kernel: Kernel, kind: int, number: int, size: int) -> None:
    if kind == BAD_INDEX:
        problem = f"a lane of `{kernel.name}` uses the index {number}, outside [0, {size})"
        raise IndexOutOfRange(problem, index=number, size=size)
    if kind == BAD_STEP:
        raise InvalidAttribute(f"a range's step must be positive, not {number}")
