"""The draft that a traced function writes to, which knows the user's lines."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import OxfuseError
from oxfuse.graph.draft import Draft
from oxfuse.graph.dtypes import OBJECT, Data, DType
from oxfuse.graph.known import Evaluator
from oxfuse.graph.limits import Limits, or_default
from oxfuse.graph.model import Origin, Value
from oxfuse.numerics.digests import digest
from oxfuse.ops.recording import Recorder

_LIBRARIES = {"oxfuse", "numpy", "contextlib"}


def _users_line(innermost_first: Iterable[tuple[FrameType, int]]) -> Origin:
    for frame, line in innermost_first:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return Origin(f"{frame.f_code.co_filename}:{line}")
    return Origin()


class LineDraft(Draft):
    """Each node's origin is the line of user's code that caused it."""

    @property
    def origin(self) -> Origin:
        return _users_line(traceback.walk_stack(sys._getframe()))

    @origin.setter
    def origin(self, _: Origin) -> None:
        """The stack knows better."""


class _TraceDraft(LineDraft):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._captured: dict[tuple[DType, tuple[int, ...], str], Value] = {}

    def constant(self, data: Data) -> Value:
        """Equal data is one constant, so that a weight that is used twice is kept and packed once."""
        if data.dtype == OBJECT:
            return super().constant(data)
        key = data.dtype, data.shape, digest(data)
        if key not in self._captured:
            self._captured[key] = super().constant(data)
        return self._captured[key]


def tracing(limits: Limits | None) -> AbstractContextManager[Draft]:
    return recording_lines(_TraceDraft(or_default(limits)), evaluate)


@contextmanager
def recording_lines(draft: LineDraft, evaluator: Evaluator) -> Iterator[Draft]:
    """Record into the draft. Like its nodes, any error names the line of user's code that caused it."""
    recorder = Recorder(draft.limits, evaluator)
    recorder.draft = draft
    with recorder.recording(draft.origin):
        try:
            yield draft
        except OxfuseError as error:
            _users_line(reversed(list(traceback.walk_tb(error.__traceback__)))).blame(error)
            raise
