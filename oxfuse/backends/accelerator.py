"""A backend with memory of its own."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from oxfuse.backends.executable import Donated, Seed
from oxfuse.backends.planning import PlannedExecutable, PlanningBackend
from oxfuse.graph.device_buffers import DeviceBuffer
from oxfuse.graph.dtypes import Data
from oxfuse.graph.feeds import Adopt
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.passes.iterations import Iteration
from oxfuse.passes.tuning import FOR_A_DEVICE

# A run that moves fewer bytes than this to the device and back gains nothing from overlapping them.
LARGE_TRANSFER = 4 << 20


class DeviceExecutable(PlannedExecutable):
    """It takes DeviceBuffers among its inputs, and then `execute` returns DeviceBuffers."""

    @abstractmethod
    def execute_resident(
        self, arrays: Sequence[Any], sizes: Sizes, seed: Seed, donated: Donated = ()
    ) -> list[Any]:
        """`execute`, with the results left on the device wherever the inputs are."""

    @abstractmethod
    def repeat(self, iteration: Iteration, count: int, arrays: Sequence[Any]) -> list[Any]:
        """Run the loop of the `iteration` that it was compiled from, at least once and all on the device.

        The arrays are the body's arguments after the number. The results are the carries and the stacks.
        """


class Accelerator(PlanningBackend):
    tuning = FOR_A_DEVICE

    @abstractmethod
    def compile(self, graph: Graph, **options: Any) -> DeviceExecutable: ...

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike, device: int | None = None) -> DeviceBuffer:
        """A new array on a device."""

    @abstractmethod
    def _upload(self, array: Data, device: int | None = None) -> DeviceBuffer:
        """A copy on a device."""

    @abstractmethod
    def _adopter(self) -> Adopt:
        """It raises a TypeRule for a feed that lies on the device but cannot be used."""
