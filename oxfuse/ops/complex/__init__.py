"""Rule 14: each operation on complex numbers, as a composite of real ones.

Users store digests of the results, so no change here may move a bit. docs/complex.md has the definitions.
"""

# ruff: noqa: F403
from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.ops.complex.accumulations import *
    from oxfuse.ops.complex.arithmetic import *
    from oxfuse.ops.complex.exponentials import *
    from oxfuse.ops.complex.inverses import *
    from oxfuse.ops.complex.powers import *
