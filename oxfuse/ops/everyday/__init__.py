"""NumPy's everyday functions that the array API standard lacks. `ops` imports them on first use.

Users store digests of the results, so no arithmetic here may be changed or reordered.
"""

# ruff: noqa: F403
from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.ops.everyday.assembly import *
    from oxfuse.ops.everyday.elementwise import *
    from oxfuse.ops.everyday.matrices import *
    from oxfuse.ops.everyday.quantiles import *
    from oxfuse.ops.everyday.sampled import *
    from oxfuse.ops.everyday.statistics import *
