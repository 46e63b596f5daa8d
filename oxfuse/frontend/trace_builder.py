"""The builder of a traced function, which notes the line of user's code behind each node."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import OxfuseError
from oxfuse.frontend.defaults import chosen_float
from oxfuse.frontend.snapshots import shared_copy
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOAT64, Data, as_dtype
from oxfuse.graph.limits import Limits, or_default
from oxfuse.graph.model import Node, Origin, Value
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.ops.recording import Recorder
from oxfuse.weights.store import Weight

_LIBRARIES = {"oxfuse", "numpy", "contextlib"}


def _users_line(innermost_first: Iterable[tuple[FrameType, int]]) -> Origin:
    for frame, line in innermost_first:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return Origin(f"{frame.f_code.co_filename}:{line}")
    return Origin()


class LineBuilder(Builder):
    """Each node's origin is the line of user's code that caused it."""

    @property
    def origin(self) -> Origin:
        return _users_line(traceback.walk_stack(sys._getframe()))

    @origin.setter
    def origin(self, _: Origin) -> None:
        """The stack knows better."""


class TraceBuilder(LineBuilder):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._captured: dict[Weight, Value] = {}
        self.unrounded: dict[Value, Value] = {}
        """For a float32 that stands for one of NumPy's float64 scalars, its value in float64."""

    def emit(self, op: str, *inputs: Value, **attributes: Any) -> Node:
        if op == "cast" and attributes["dtype"] == FLOAT64 and inputs[0] in self.unrounded:
            return super().emit("reshape", self.unrounded[inputs[0]], shape=inputs[0].shape)
        return super().emit(op, *inputs, **attributes)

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
    with recorder.recording(builder.origin):
        try:
            yield builder
        except OxfuseError as error:
            _users_line(reversed(list(traceback.walk_tb(error.__traceback__)))).blame(error)
            raise
