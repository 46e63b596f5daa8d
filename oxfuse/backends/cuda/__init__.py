"""The cuda backend. NVIDIA's libraries are imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from oxfuse.backends.accelerator import Accelerator, DeviceExecutable
from oxfuse.backends.protocol import Backend, hookimpl
from oxfuse.errors import BackendError
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.dtypes import Data, as_dtype
from oxfuse.graph.feeds import Adopt
from oxfuse.graph.model import Graph, Node
from oxfuse.passes.byte_conv import is_direct

if TYPE_CHECKING:
    from oxfuse.backends.cuda.device import Device
    from oxfuse.kernel import Kernel


class CudaBackend(Accelerator):
    name = "cuda"

    def unavailable_reason(self) -> str | None:
        try:
            from oxfuse.backends.cuda.device import why_no_device
        except ImportError as error:
            return f"{error}; install oxfuse[cuda]"
        return why_no_device()

    def supports(self, node: Node) -> bool:
        """An additive mask goes through the tiles of ordinary attention, which suit long prompts."""
        return is_direct(node) or (super().supports(node) and not node.attributes.get("additive"))

    def compile(
        self, graph: Graph, device: int | None = None, threads: int | None = None, **options: Any
    ) -> DeviceExecutable:
        """`device` is the number of a GPU, by default the first usable one. `threads` has no effect."""
        if options:
            raise BackendError(f"the cuda backend has no option `{next(iter(options))}`")
        gpu = self._open(device)
        from oxfuse.backends.cuda.executable import CudaExecutable

        return CudaExecutable(graph, self._schedule(graph), gpu)

    def launch(
        self,
        kernel: Kernel,
        *arguments: Any,
        groups: int | None = None,
        sizes: Mapping[str, int] | None = None,
        device: int | None = None,
    ) -> None:
        """`oxfuse.kernel.launch` on a GPU. An array is NumPy's, or on that GPU."""
        gpu = self._open(device)
        from oxfuse.backends.cuda.kernels import launch

        launch(gpu, kernel, arguments, groups, sizes or {})

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike, device: int | None = None) -> DeviceBuffer:
        gpu = self._open(device)
        from oxfuse.backends.cuda.arrays import DeviceArray

        return DeviceArray.zeros(gpu, tuple(shape), as_dtype(dtype))

    def _upload(self, array: Data, device: int | None = None) -> DeviceBuffer:
        gpu = self._open(device)
        from oxfuse.backends.cuda.arrays import DeviceArray

        return DeviceArray.copy_of(array, gpu)

    def _adopter(self) -> Adopt:
        from oxfuse.backends.cuda.arrays import adopt

        return adopt

    def _open(self, number: int | None) -> Device:
        if number is not None and (type(number) is not int or number < 0):
            raise BackendError(f"device must be a whole number from 0, not {number!r}")
        if reason := self.unavailable_reason():
            raise BackendError(f"the backend `cuda` is unavailable: {reason}")
        from oxfuse.backends.cuda.device import default_device, open_device

        return open_device(default_device() if number is None else number)


@hookimpl
def oxfuse_backends() -> list[Backend]:
    return [CudaBackend()]
