"""The trace that a session with `enable_profiling` writes."""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from oxfuse.backends.profile import Profile, StepTime, profiled
from oxfuse.errors import FileError

# A server that is left profiling must not grow for ever. ONNX Runtime stops at as many events.
MAX_STEPS = 1_000_000


class Profiler:
    """Collects the steps of every run, until it is ended or dropped, or the process exits."""

    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._prefix = prefix
        self._name = _create(prefix)
        self._steps: list[StepTime] = []
        self._path = Path(self._name).absolute()
        self._at_the_latest = weakref.finalize(self, _save_if_possible, self._steps, self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Profiler, (self._prefix,)  # A copy of a session writes a file of its own.

    @contextmanager
    def recording(self) -> Iterator[None]:
        steps: list[StepTime] = []
        token = profiled.set(steps)
        try:
            yield
        finally:
            profiled.reset(token)
            self._steps += steps[: max(0, MAX_STEPS - len(self._steps))]

    def end(self) -> str:
        try:
            _save(self._steps, self._path)
        except OSError as error:
            raise _unwritable(self._name, error) from None
        self._at_the_latest.detach()
        return self._name


def _create(prefix: str) -> str:
    """A new, empty file, named as ONNX Runtime names it. A bad folder so shows before the first run."""
    stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"[:-3]
    names = (f"{stem}_{number}.json" if number else f"{stem}.json" for number in count())
    while True:
        try:
            Path(name := next(names)).touch(exist_ok=False)
            return name
        except FileExistsError:
            continue
        except OSError as error:
            raise _unwritable(name, error) from None


def _save(steps: list[StepTime], path: Path) -> None:
    Profile(sorted(steps, key=lambda step: step.start)).save_chrome_trace(path)


def _save_if_possible(steps: list[StepTime], path: Path) -> None:
    with suppress(FileNotFoundError):  # A temporary folder is often gone before the session is.
        _save(steps, path)


def _unwritable(name: str, error: OSError) -> FileError:
    return FileError(f"cannot write the profile `{name}`: {error.strerror}", path=name)
