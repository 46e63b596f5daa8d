"""The numerical contract (docs/numerics.md) in NumPy: the bits that every backend must return."""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.numerics import arithmetic, casts, functions, matmul  # noqa: F401
