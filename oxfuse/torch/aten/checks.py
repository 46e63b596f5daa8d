"""What PyTorch refuses, a rule refuses too: at once if it is a number, and in the run if it is data."""

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL
from oxfuse.graph.model import Origin
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import converted, rule

CHECK = "check"
"""The operator that is blamed where data fails a check. The node's name says what is wrong."""


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise RuntimeError(problem)


def checked(x: Array, holds: Array, problem: str) -> Array:
    """`x`, in a run that fails unless all of `holds` is true. Only an index out of range can stop a graph."""
    with ops.recorder().recording(Origin(problem, CHECK)):
        passed = ops.take(ops.asarray([True]), ops.where(ops.all(holds), 0, 1))
    return ops.where(passed, x, False)


@rule("_assert_async", native=True)
def assert_true(x: Array, problem: str = "expected a tensor with a single nonzero value") -> Array:
    """PyTorch expects no result. A compiled graph keeps this one as an output, so that it is computed."""
    holds = converted(x, BOOL)
    return checked(holds, holds, problem)
