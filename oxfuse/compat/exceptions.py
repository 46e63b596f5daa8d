"""ONNX Runtime's exception classes, and errors that belong to one of them as well as to oxfuse."""

from functools import cache
from typing import Any

from oxfuse import errors
from oxfuse.errors import OxfuseError


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoaded(Exception): ...


class NotImplemented(Exception): ...


class InvalidGraph(Exception): ...


class EPFail(Exception): ...


class NotFound(Exception): ...


CLASSES = (
    Fail,
    InvalidArgument,
    NoSuchFile,
    NoModel,
    EngineError,
    RuntimeException,
    InvalidProtobuf,
    ModelLoaded,
    NotImplemented,
    InvalidGraph,
    EPFail,
    NotFound,
)

# What ONNX Runtime raises in place of each error. The first match counts, and anything else is a Fail.
_COUNTERPARTS: dict[type[OxfuseError], type[Exception]] = {
    errors.MissingInput: ValueError,
    errors.InputCount: InvalidArgument,
    errors.InputShape: InvalidArgument,
    errors.InputType: InvalidArgument,
    errors.UnknownOutput: InvalidArgument,
    errors.IndexOutOfRange: InvalidArgument,
    errors.UnknownReference: InvalidArgument,
    errors.FileError: NoSuchFile,
    errors.InvalidModel: InvalidProtobuf,
    errors.UnsupportedOperator: InvalidGraph,
    errors.WrongArity: InvalidGraph,
    errors.MissingAttribute: InvalidGraph,
    errors.UnexpectedAttribute: InvalidGraph,
    errors.TypeRule: InvalidGraph,
}


def translated(error: OxfuseError, theirs: type[Exception] | None = None) -> OxfuseError:
    """The same error, as an instance of ONNX Runtime's class too."""
    if theirs is None:
        theirs = next((other for ours, other in _COUNTERPARTS.items() if isinstance(error, ours)), Fail)
    if isinstance(error, (theirs, *CLASSES)):
        return error
    return _joined(type(error), theirs, vars(error)).with_traceback(error.__traceback__)


def refusal(option: str, why: str) -> OxfuseError:
    return translated(errors.BackendError(f"`{option}` cannot be honoured: {why}"), NotImplemented)


def _joined(ours: type, theirs: type, facts: dict[str, Any]) -> OxfuseError:
    return _joint_class(ours, theirs)(**facts)


@cache
def _joint_class(ours: type, theirs: type) -> type[OxfuseError]:
    def reduce(error: OxfuseError) -> tuple[Any, ...]:
        # Pickle cannot find this class by name, and errors do cross between worker processes.
        return _joined, (ours, theirs, vars(error))

    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__, "__reduce__": reduce})
