"""The vocabulary's public functions. scripts/make_stubs.py lists them for type checkers."""

from oxfuse import ops
from oxfuse.frontend.vocabulary import publish

__all__ = sorted({*ops.STANDARD, "asarray", "finfo", "iinfo", "isdtype", "result_type"})
globals().update(publish(ops, __all__, "oxfuse"))
