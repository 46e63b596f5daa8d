"""A backend with memory of its own."""

from abc import abstractmethod

from numpy.typing import DTypeLike

from oxfuse.backends.planning import PlanningBackend
from oxfuse.graph.device_buffers import DeviceBuffer

# A run that moves fewer bytes than this to the device and back gains nothing from overlapping them.
LARGE_TRANSFER = 4 << 20


class Accelerator(PlanningBackend):
    """Its executables take DeviceBuffers among their inputs, and then return DeviceBuffers."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike, device: int | None = None) -> DeviceBuffer:
        """A new array on a device."""

    @abstractmethod
    def _adopt(self, feed: object) -> DeviceBuffer | None:
        """The feed if it lies on the device. One that cannot be used raises a TypeRule."""
