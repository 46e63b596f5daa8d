"""What the choice of kernels needs to know of a GPU."""

from typing import NamedTuple


class DeviceProperties(NamedTuple):
    arch: int
    """Ten times the compute capability."""
    processors: int
    shared_bytes: int
    """The most that a block can have."""
