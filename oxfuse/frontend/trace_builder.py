"""The builder of a traced function, which notes the line of user's code behind each node."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import FrameType
from typing import Any, cast

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import OxfuseError
from oxfuse.frontend.defaults import chosen_float
from oxfuse.frontend.snapshots import shared_copy
from oxfuse.graph.bodies import BodyBuilder
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOAT64, Data, as_dtype
from oxfuse.graph.limits import Limits, or_default
from oxfuse.graph.model import Node, Origin, Value
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.ops.recording import Recorder
from oxfuse.weights.store import Weight

_LIBRARIES = {"oxfuse", "numpy", "contextlib"}

replayed_origin: ContextVar[Origin | None] = ContextVar("replayed_origin", default=None)
"""That of a node which is being recorded a second time, and whose line has left the stack."""


@lru_cache(1024)
def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _users_line() -> Origin:
    # This runs for each node, under the profile hook of `jit`. So it calls nothing that the hook would see.
    frame: FrameType | None = sys._getframe()
    while frame and "__name__" in frame.f_globals and _is_library(frame.f_globals["__name__"]):
        frame = frame.f_back
    return Origin(f"{frame.f_code.co_filename}:{frame.f_lineno}") if frame else Origin()


class LineBuilder(Builder):
    """Each node's origin is the line of user's code that caused it."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.unrounded: dict[Value, Value] = {}
        """For a float32 that stands for one of NumPy's float64 scalars, its value in float64. Complex too."""

    @property
    def origin(self) -> Origin:
        return replayed_origin.get() or _users_line()

    @origin.setter
    def origin(self, _: Origin) -> None:
        """The stack knows better."""

    def emit(self, op: str, *inputs: Value, **attributes: Any) -> Node:
        if op == "cast" and attributes["dtype"] == FLOAT64 and inputs[0] in self.unrounded:
            return super().emit("reshape", self.unrounded[inputs[0]], shape=inputs[0].shape)
        node = super().emit(op, *inputs, **attributes)
        if op in ("real", "imag") and inputs[0] in self.unrounded:
            self.unrounded[node.output] = super().emit(op, self.unrounded[inputs[0]]).output
        return node


class _LineBodyBuilder(BodyBuilder, LineBuilder):
    """For a body inside a trace, with which it shares its constants."""

    def __init__(self, outer: Builder) -> None:
        super().__init__(outer)
        self.unrounded = cast("LineBuilder", outer).unrounded

    def constant(self, data: Data | Weight) -> Value:
        self.check_owned([value := self._outer.constant(data)])
        return value


class TraceBuilder(LineBuilder):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._captured: dict[Weight, Value] = {}

    def constant(self, data: Data | Weight) -> Value:
        """Equal data is one constant, and one weight in all traces, so that it is packed only once."""
        if data.dtype.hasobject:
            return super().constant(data)
        weight = (
            data if isinstance(data, Weight) else shared_copy(data.astype(as_dtype(data.dtype), copy=False))
        )
        if weight not in self._captured:
            self._captured[weight] = super().constant(weight)
        return self._captured[weight]


def tracing(limits: Limits | None) -> AbstractContextManager[Builder]:
    return recording_lines(TraceBuilder(or_default(limits)), evaluate)


@contextmanager
def recording_lines(builder: LineBuilder, evaluator: Evaluator) -> Iterator[Builder]:
    """Record into the builder. Like its nodes, any error names the line of user's code that caused it."""
    recorder = Recorder(builder.limits, evaluator)
    recorder.builder, recorder.default_float = builder, chosen_float()
    recorder.body_builder = _LineBodyBuilder
    with recorder.recording(builder.origin), blaming_lines():
        yield builder


@contextmanager
def blaming_lines() -> Iterator[None]:
    try:
        yield
    except OxfuseError as error:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if not _is_library(frame.f_globals.get("__name__", "")):
                Origin(f"{frame.f_code.co_filename}:{line}").blame(error)
                break
        raise
