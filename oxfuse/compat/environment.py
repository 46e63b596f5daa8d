"""What ONNX Runtime keeps for the whole process: its seed, its threads and its logger."""

import operator
import os
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# The release of ONNX Runtime whose interface this follows. Libraries compare it with their minimum.
INTERFACE_VERSION = "1.32.0"
# How many calls of `run_async` are at work at once. Each run has threads of its own besides.
MAX_ASYNC_RUNS = 8

_seed = 0
_run_numbers: WeakKeyDictionary[object, Iterator[int]] = WeakKeyDictionary()


def set_seed(value: int, /) -> None:
    """Start the random numbers of every session, also of later ones, again from this seed."""
    global _seed
    _seed = operator.index(value) % 2**64
    _run_numbers.clear()


def next_seed(model: object) -> int:
    """The seed of a model's next run. Its high bits count the runs, so that no two sequences meet."""
    return _seed + (next(_run_numbers.setdefault(model, count())) << 64)


def in_background(work: Callable[[], object]) -> None:
    # Nobody waits for the future, so asking for its result is what logs an exception.
    _pool().submit(work).add_done_callback(lambda future: future.result())


@cache
def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and seldom needed.

    return ThreadPoolExecutor(MAX_ASYNC_RUNS, "oxfuse-run_async")


os.register_at_fork(after_in_child=_pool.cache_clear)  # A child has none of its threads.


def get_version_string() -> str:
    return INTERFACE_VERSION


def get_build_info() -> str:
    return f"oxfuse, with the interface of ONNX Runtime {INTERFACE_VERSION}"


def set_default_logger_severity(severity: int, /) -> None:
    """Accepted: oxfuse writes no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Accepted: oxfuse writes no log."""


def disable_telemetry_events() -> None:
    """Accepted: oxfuse has no telemetry."""


def enable_telemetry_events() -> None:
    """Accepted: oxfuse has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Accepted: oxfuse needs none of these libraries."""
