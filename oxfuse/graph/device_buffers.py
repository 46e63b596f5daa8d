"""Arrays in memory other than the host's."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from oxfuse.graph.dtypes import Data, DType


class DeviceBuffer(ABC):
    """A row-major array on a device. Only the backend that made it knows how to reach `address`."""

    shape: tuple[int, ...]
    dtype: DType
    address: int

    @abstractmethod
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        """A copy on the host."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> "DeviceBuffer":
        """A view of a part of its first axis."""

    @abstractmethod
    def beside(self, array: Data) -> "DeviceBuffer":
        """A copy of a host array on the same device."""


def to_host(x: Data | DeviceBuffer) -> Data:
    return x if type(x) is np.ndarray else np.asarray(x)
