"""The array vocabulary, spelled as the array API standard spells it.

Each function adds primitives to the builder that is recording, and computes nothing.
"""

# ruff: noqa: F403
from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.ops import nn as nn
    from oxfuse.ops import random as random
    from oxfuse.ops import special as special
    from oxfuse.ops.array import Array as Array
    from oxfuse.ops.contraction import *
    from oxfuse.ops.control import *
    from oxfuse.ops.creation import *
    from oxfuse.ops.derived import *
    from oxfuse.ops.elementwise import *
    from oxfuse.ops.functions import *
    from oxfuse.ops.gathers import *
    from oxfuse.ops.indexing import *
    from oxfuse.ops.inspection import *
    from oxfuse.ops.linalg import *
    from oxfuse.ops.manipulation import *
    from oxfuse.ops.methods import ArrayMethods as ArrayMethods
    from oxfuse.ops.names import STANDARD as STANDARD
    from oxfuse.ops.parts import *
    from oxfuse.ops.promotion import *
    from oxfuse.ops.recording import *
    from oxfuse.ops.reductions import *
    from oxfuse.ops.searching import *
    from oxfuse.ops.shapes import *
    from oxfuse.ops.statistics import *
    from oxfuse.ops.updates import *
