"""Complex numbers and their parts."""

from oxfuse import ops
from oxfuse.graph.dtypes import COMPLEX
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Result, computing_type, converted, rule


@rule("complex", native=True)
def make_complex(real: Array, imag: Array) -> Array:
    return ops.make_complex(real, imag)


@rule("view_as_complex", "view_as_complex_copy", native=True)
def view_as_complex(pairs: Array) -> Array:
    return ops.make_complex(pairs[..., 0], pairs[..., 1])


@rule("view_as_real", "view_as_real_copy", native=True)
def view_as_real(z: Array) -> Array:
    return ops.stack([ops.real(z), ops.imag(z)], -1)


@rule("_conj", "_conj_copy", "_conj_physical", "conj_physical", native=True)
def conjugate(z: Array) -> Array:
    return ops.conj(z)


@rule("_neg_view", "_neg_view_copy", native=True)
def negated(x: Array) -> Array:
    return -x


@rule("polar")
def polar(length: Array, angle: Array) -> Array:
    return ops.make_complex(length * ops.cos(angle), length * ops.sin(angle))


@rule("angle")
def angle(z: Array, result: Result) -> Array:
    """A real -0 has the angle 0."""
    return ops.angle(z if z.dtype in COMPLEX else converted(z, computing_type(result.dtype)) + 0)
