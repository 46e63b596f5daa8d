"""Reverse-mode differentiation: the nodes that a function recorded give rise to those of its gradient.

Users store digests of gradients, so no rule may be changed or reordered. docs/gradients.md lists them.
"""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    # Importing a module of rules registers them.
    from oxfuse.frontend.gradients import control, elementwise, linear, movement, reductions  # noqa: F401
