"""The vocabulary's public functions. scripts/make_stubs.py lists them for type checkers."""

from oxfuse import ops
from oxfuse.frontend.vocabulary import publish

__all__ = list(ops.STANDARD)
globals().update(publish(ops, __all__, "oxfuse"))
