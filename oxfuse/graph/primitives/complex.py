"""Primitives that join two reals into a complex number, and part it again.

Besides these, only the primitives that move elements take complex operands.
"""

from oxfuse.graph.dtypes import COMPLEX, WIDE_FLOATS, complex_dtype, real_dtype
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, broadcast_shapes, primitive, shared_dtype


@primitive(Kind.COMPLEX, "complex")
def _complex(require: Require, real: Value, imag: Value) -> list[Type]:
    dtype = complex_dtype(shared_dtype([real, imag], WIDE_FLOATS))
    return [(dtype, broadcast_shapes(require, real.shape, imag.shape))]


@primitive(Kind.COMPLEX, "real", "imag")
def _part(require: Require, z: Value) -> list[Type]:
    return [(real_dtype(shared_dtype([z], COMPLEX)), z.shape)]
