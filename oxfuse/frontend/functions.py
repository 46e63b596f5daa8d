"""The array functions of `oxfuse`. Each is defined and documented in `ops`."""

from oxfuse import ops
from oxfuse.frontend.vocabulary import public

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "ceil",
    "clip",
    "concat",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "diagonal",
    "diff",
    "divide",
    "dot",
    "einsum",
    "empty",
    "empty_like",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "finfo",
    "flip",
    "floor",
    "floor_divide",
    "fma",
    "fmod",
    "full",
    "full_like",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "imag",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "negative",
    "nextafter",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "outer",
    "pad",
    "positive",
    "pow",
    "prod",
    "real",
    "reciprocal",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "scatter",
    "scatter_along_axis",
    "searchsorted",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "tril",
    "triu",
    "trunc",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "var",
    "vecdot",
    "zeros",
    "zeros_like",
]

abs = public(ops.abs)
acos = public(ops.acos)
acosh = public(ops.acosh)
add = public(ops.add)
all = public(ops.all)
angle = public(ops.angle)
any = public(ops.any)
arange = public(ops.arange)
argmax = public(ops.argmax)
argmin = public(ops.argmin)
argsort = public(ops.argsort)
asin = public(ops.asin)
asinh = public(ops.asinh)
atan = public(ops.atan)
atan2 = public(ops.atan2)
atanh = public(ops.atanh)
bitwise_and = public(ops.bitwise_and)
bitwise_invert = public(ops.bitwise_invert)
bitwise_left_shift = public(ops.bitwise_left_shift)
bitwise_or = public(ops.bitwise_or)
bitwise_right_shift = public(ops.bitwise_right_shift)
bitwise_xor = public(ops.bitwise_xor)
broadcast_arrays = public(ops.broadcast_arrays)
broadcast_shapes = public(ops.broadcast_shapes)
broadcast_to = public(ops.broadcast_to)
can_cast = public(ops.can_cast)
ceil = public(ops.ceil)
clip = public(ops.clip)
concat = public(ops.concat)
conj = public(ops.conj)
copysign = public(ops.copysign)
cos = public(ops.cos)
cosh = public(ops.cosh)
count_nonzero = public(ops.count_nonzero)
cumulative_prod = public(ops.cumulative_prod)
cumulative_sum = public(ops.cumulative_sum)
diagonal = public(ops.diagonal)
diff = public(ops.diff)
divide = public(ops.divide)
dot = public(ops.dot)
einsum = public(ops.einsum)
empty = public(ops.empty)
empty_like = public(ops.empty_like)
equal = public(ops.equal)
erf = public(ops.erf)
exp = public(ops.exp)
expand_dims = public(ops.expand_dims)
expm1 = public(ops.expm1)
eye = public(ops.eye)
finfo = public(ops.finfo)
flip = public(ops.flip)
floor = public(ops.floor)
floor_divide = public(ops.floor_divide)
fma = public(ops.fma)
fmod = public(ops.fmod)
full = public(ops.full)
full_like = public(ops.full_like)
greater = public(ops.greater)
greater_equal = public(ops.greater_equal)
hypot = public(ops.hypot)
iinfo = public(ops.iinfo)
imag = public(ops.imag)
isdtype = public(ops.isdtype)
isfinite = public(ops.isfinite)
isin = public(ops.isin)
isinf = public(ops.isinf)
isnan = public(ops.isnan)
less = public(ops.less)
less_equal = public(ops.less_equal)
linspace = public(ops.linspace)
log = public(ops.log)
log10 = public(ops.log10)
log1p = public(ops.log1p)
log2 = public(ops.log2)
logaddexp = public(ops.logaddexp)
logical_and = public(ops.logical_and)
logical_not = public(ops.logical_not)
logical_or = public(ops.logical_or)
logical_xor = public(ops.logical_xor)
matmul = public(ops.matmul)
matrix_transpose = public(ops.matrix_transpose)
max = public(ops.max)
maximum = public(ops.maximum)
mean = public(ops.mean)
meshgrid = public(ops.meshgrid)
min = public(ops.min)
minimum = public(ops.minimum)
moveaxis = public(ops.moveaxis)
multiply = public(ops.multiply)
negative = public(ops.negative)
nextafter = public(ops.nextafter)
nonzero = public(ops.nonzero)
not_equal = public(ops.not_equal)
ones = public(ops.ones)
ones_like = public(ops.ones_like)
outer = public(ops.outer)
pad = public(ops.pad)
positive = public(ops.positive)
pow = public(ops.pow)
prod = public(ops.prod)
real = public(ops.real)
reciprocal = public(ops.reciprocal)
remainder = public(ops.remainder)
repeat = public(ops.repeat)
reshape = public(ops.reshape)
result_type = public(ops.result_type)
roll = public(ops.roll)
round = public(ops.round)
scatter = public(ops.scatter)
scatter_along_axis = public(ops.scatter_along_axis)
searchsorted = public(ops.searchsorted)
sign = public(ops.sign)
signbit = public(ops.signbit)
sin = public(ops.sin)
sinh = public(ops.sinh)
sort = public(ops.sort)
split = public(ops.split)
sqrt = public(ops.sqrt)
square = public(ops.square)
squeeze = public(ops.squeeze)
stack = public(ops.stack)
std = public(ops.std)
subtract = public(ops.subtract)
sum = public(ops.sum)
swapaxes = public(ops.swapaxes)
take = public(ops.take)
take_along_axis = public(ops.take_along_axis)
tan = public(ops.tan)
tanh = public(ops.tanh)
tensordot = public(ops.tensordot)
tile = public(ops.tile)
tril = public(ops.tril)
triu = public(ops.triu)
trunc = public(ops.trunc)
unique_all = public(ops.unique_all)
unique_counts = public(ops.unique_counts)
unique_inverse = public(ops.unique_inverse)
unique_values = public(ops.unique_values)
unstack = public(ops.unstack)
var = public(ops.var)
vecdot = public(ops.vecdot)
zeros = public(ops.zeros)
zeros_like = public(ops.zeros_like)
