"""Rule 7: the functions of float64, each one algorithm made of rule 1 and integer operations.

Users store digests of the results, so no change here may move a bit.
"""

from collections.abc import Callable

from oxfuse.ops.array import Array
from oxfuse.ops.float64 import exponentials, logarithms, trigonometry
from oxfuse.ops.float64.logarithms import power

__all__ = ["FUNCTIONS", "power"]

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    name: getattr(module, name)
    for module, names in (
        (exponentials, ("exp", "expm1", "sinh", "cosh", "tanh", "erf")),
        (logarithms, ("log", "log1p", "log2", "asinh", "acosh", "atanh")),
        (trigonometry, ("sin", "cos", "tan", "asin", "acos", "atan")),
    )
    for name in names
}
