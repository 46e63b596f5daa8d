"""PyTorch's OpenMP threads spin for milliseconds after each of its loops, on cores that our threads need."""

import ctypes
import time
from functools import cache

import torch

from oxfuse.backends.cpu.cores import usable_cores

_PAUSE_SOFT = 1
# Some ten times what it costs PyTorch to start a thread again.
_MIN_SECONDS_PER_THREAD = 2e-4

_pause = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
_cores = cache(usable_cores)


class CoreClaim:
    """Around each run of one program. It stops those threads if the last run was long enough to gain."""

    def __init__(self, threads: int) -> None:
        crowded = _pause and threads > 1 and threads + torch.get_num_threads() - 1 > _cores()
        self._enough = _MIN_SECONDS_PER_THREAD * torch.get_num_threads() if crowded else float("inf")
        self._start = self._seconds = 0.0

    def __enter__(self) -> None:
        if self._seconds > self._enough and _pause:
            _pause(_PAUSE_SOFT)
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._seconds = time.perf_counter() - self._start
