"""The vocabulary's public functions. scripts/make_stubs.py lists them for type checkers."""

from collections.abc import Callable
from functools import wraps

from oxfuse import ops
from oxfuse.frontend.vocabulary import publish


def _whole(function: Callable[..., ops.Array]) -> Callable[..., ops.Array]:
    @wraps(function)
    def whole(*operands: ops.Operand) -> ops.Array:
        arrays = ops.promote_to_float(*operands)
        return ops.as_whole(function.__name__, function(*arrays), *arrays)

    return whole


# These treat ties and exact cases apart, where a gradient through their graphs would be wrong.
for _name in ("atan2", "hypot", "log10", "logaddexp", "nextafter"):
    setattr(ops, _name, _whole(getattr(ops, _name)))

__all__ = sorted({*ops.STANDARD, "asarray", "finfo", "iinfo", "isdtype", "result_type"})
globals().update(publish(ops, __all__, "oxfuse"))
