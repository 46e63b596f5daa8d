"""Every error that oxfuse raises. A class's code never changes; its facts are attributes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar


class OxfuseError(Exception):
    """The base of every error.

    `node` is the name of the node (or the Python line) at fault and `operator` is its
    operator; both are None where no node is involved. `location` is the place in a JSON file,
    such as `nodes[0]`, or None.
    """

    code: ClassVar[str] = "E000"
    node: str | None = None
    operator: str | None = None
    location: str | None = None

    def __init__(self, message: str, **facts: Any) -> None:
        super().__init__(message)
        self.message = message
        vars(self).update(facts)

    def __str__(self) -> str:
        parts = (None if self.node is None else f"node `{self.node}`", self.operator, self.message)
        text = ": ".join(part for part in parts if part)
        return f"{text} (at {self.location})" if self.location else text


class FormatVersion(OxfuseError):
    """A JSON graph or a pickle is of a version that oxfuse does not read."""

    code = "E001"


class DuplicateName(OxfuseError):
    """Two values were given one `name`."""

    code = "E002"
    name: str


class UnknownReference(OxfuseError):
    """A node reads a `name` that nothing defines."""

    code = "E003"
    name: str


class UnknownOutput(OxfuseError, KeyError):
    """An output was asked for by a `name` that nothing defines."""

    code = "E004"
    name: str


class Cycle(OxfuseError):
    """A node depends on its own result."""

    code = "E005"


class WrongArity(OxfuseError):
    """A node has too many or too few inputs or outputs."""

    code = "E006"
    expected: str
    found: int


class UnsupportedOperator(OxfuseError):
    """`operators` lists everything in the graph that oxfuse cannot run."""

    code = "E007"
    operators: tuple[str, ...]


class DataLength(OxfuseError):
    """A constant's data does not fill its shape."""

    code = "E008"


class InvalidShape(OxfuseError):
    """A shape holds something other than sizes and symbols."""

    code = "E009"


class LimitExceeded(OxfuseError):
    """The field `limit` of `Limits` allows `allowed`, and the graph needs `found`."""

    limit: str
    allowed: int
    found: int


class GraphLimit(LimitExceeded):
    """The graph has too many values or nodes, or is nested too deeply."""

    code = "E010"


class TensorLimit(LimitExceeded):
    """One tensor has too many axes, elements or bytes."""

    code = "E016"


class WorkLimit(LimitExceeded):
    """One run needs too many multiply-adds."""

    code = "E109"


class NoOutputs(OxfuseError):
    """A graph returns nothing."""

    code = "E011"


class NonFiniteNumber(OxfuseError):
    """A number in a JSON file is not finite, or too large for its type."""

    code = "E012"


class InputCount(OxfuseError):
    """A run was fed `found` inputs and needs `expected`."""

    code = "E013"
    expected: int
    found: int


class MissingInput(InputCount):
    """The feeds lack the input `name`, which has no default."""

    code = "E104"
    name: str


class ExtraInput(InputCount):
    """The feeds hold a `name` that is not an input."""

    code = "E105"
    name: str


class InputShape(OxfuseError):
    """The input `name` has the shape `found` and needs `expected`."""

    code = "E014"
    name: str
    expected: Sequence[object]
    found: Sequence[int]


class VerifierFailure(OxfuseError):
    """A graph is inconsistent. After a pass, this is a fault in oxfuse."""

    code = "E015"


class ShapeRule(OxfuseError, ValueError):
    """An operator cannot take operands of these shapes."""

    code = "E017"
    # The operator could take them, in the generic graph, which assumes nothing of its sizes.
    _specialized = False


class MissingAttribute(OxfuseError):
    """An operator needs the `attribute`."""

    code = "E018"
    attribute: str


class UnexpectedAttribute(OxfuseError):
    """An operator has no such `attribute`."""

    code = "E019"
    attribute: str


class InvalidAttribute(OxfuseError, ValueError):
    """An attribute or argument has a value that its operator cannot take."""

    code = "E020"


class BackendError(OxfuseError):
    """A backend is unknown, unavailable, given a bad option, or failed."""

    code = "E021"


class InvalidBox(OxfuseError, ValueError):
    """An input's `lo` lies above its `hi`, or it cannot be a box."""

    code = "E022"


class InvalidGraphFile(OxfuseError):
    """A file is not a well-formed JSON graph."""

    code = "E100"


class FileError(OxfuseError):
    """The file at `path` cannot be read or written."""

    code = "E101"
    path: str


class InvalidTensorFile(OxfuseError):
    """A file of tensors is malformed, or its format cannot hold what is to be written."""

    code = "E102"


class InputsNeeded(OxfuseError):
    """A model has inputs, and none were given or could be made up."""

    code = "E103"


class UnknownPass(OxfuseError):
    """No pass has this `name`."""

    code = "E106"
    name: str


class OutputsDiffer(OxfuseError):
    """Results that should have the same bits do not."""

    code = "E110"


class NotComparable(OxfuseError):
    """Two sets of tensors differ in their names, types or shapes."""

    code = "E111"


class InvalidManifest(OxfuseError):
    """A manifest or a file of golden digests is malformed, or of an unknown version."""

    code = "E112"


class NotPicklable(OxfuseError, TypeError):
    """A model was compiled with `picklable=False`."""

    code = "E113"


class NotConforming(OxfuseError):
    """`oxfuse conform` found a result outside its bounds, or could not bound one."""

    code = "E114"


class OutputMismatch(OxfuseError):
    """Another runtime's results lack the output `name`, or have it in excess or in another shape."""

    code = "E115"
    name: str


class NotChecked(OxfuseError):
    """`oxfuse verify` found no difference, but could not show that there is none."""

    code = "E116"


class ForeignValue(OxfuseError):
    """A value was used outside the builder or trace that made it."""

    code = "E201"


class TypeRule(OxfuseError, TypeError):
    """An operator cannot take operands of these types."""

    code = "E202"


class InputType(OxfuseError):
    """The input `name` has the type `found` and needs `expected`."""

    code = "E203"
    name: str
    expected: str
    found: str


class IndexOutOfRange(OxfuseError, IndexError):
    """An `index` lies outside an axis of this `size`."""

    code = "E204"
    index: int
    size: int


class OutOfMemory(OxfuseError, MemoryError):
    """The memory to load, compile or run a model could not be allocated."""

    code = "E205"

    def __reduce__(self) -> tuple[Any, ...]:
        # Otherwise Dask rebuilds it with MemoryError's `__new__`, which refuses this class.
        return type(self), self.args, vars(self)


class InvalidModel(OxfuseError):
    """A file is not a well-formed ONNX model or language model."""

    code = "E300"


class UnsupportedModel(OxfuseError):
    """A language model has an architecture, an option or a weight type that oxfuse lacks, of this `name`."""

    code = "E301"
    name: str


class InvalidPrompt(OxfuseError, ValueError):
    """A prompt is malformed, empty or too long for the model."""

    code = "E302"


class DivergentLanes(OxfuseError):
    """Only some lanes of a kernel's group reached a barrier, or an exchange that needs them all."""

    code = "E401"


class DataRace(OxfuseError):
    """Two lanes of a kernel used the element at `index`, one of them writing, in no defined order."""

    code = "E402"
    index: int


class UninitializedRead(OxfuseError):
    """A kernel read the element at `index` of group-local memory before anything wrote it."""

    code = "E403"
    index: int


class PluginWarning(UserWarning):
    """A plugin failed to load. The other backends still work."""


@contextmanager
def allocating() -> Iterator[None]:
    """Turn Python's MemoryError into an OutOfMemory. Also a decorator, as `@allocating()`."""
    try:
        yield
    except OutOfMemory:
        raise
    except MemoryError as error:
        raise OutOfMemory(str(error) or "out of memory") from None


def index_out_of_range(index: int, size: int) -> IndexOutOfRange:
    """The error that every backend gives for a bad index."""
    return IndexOutOfRange(
        f"index {index} is out of range for an axis of size {size}", index=index, size=size
    )
