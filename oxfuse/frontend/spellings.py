"""NumPy's everyday names in `oxfuse`. Its `trace` is `x.trace()`, since `ox.trace` records a function."""

from oxfuse.frontend import functions
from oxfuse.frontend.vocabulary import public
from oxfuse.ops import everyday

__all__ = [
    "absolute",
    "allclose",
    "append",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argwhere",
    "array_equal",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "average",
    "bincount",
    "block",
    "column_stack",
    "concatenate",
    "conjugate",
    "convolve",
    "copy",
    "corrcoef",
    "correlate",
    "cov",
    "cross",
    "cumprod",
    "cumsum",
    "deg2rad",
    "delete",
    "diag",
    "dstack",
    "exp2",
    "flatnonzero",
    "fliplr",
    "flipud",
    "fmax",
    "fmin",
    "gradient",
    "histogram",
    "hstack",
    "identity",
    "inner",
    "interp",
    "isclose",
    "kron",
    "logspace",
    "median",
    "mod",
    "nan_to_num",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "percentile",
    "polyfit",
    "polyval",
    "power",
    "ptp",
    "quantile",
    "rad2deg",
    "ravel",
    "sinc",
    "transpose",
    "trapezoid",
    "vander",
    "vdot",
    "vstack",
    "where",
]

absolute = functions.abs
arccos = functions.acos
arccosh = functions.acosh
arcsin = functions.asin
arcsinh = functions.asinh
arctan = functions.atan
arctan2 = functions.atan2
arctanh = functions.atanh
concatenate = functions.concat
conjugate = functions.conj
cumprod = functions.cumulative_prod
cumsum = functions.cumulative_sum
mod = functions.remainder
power = functions.pow

allclose = public(everyday.allclose)
append = public(everyday.append)
argwhere = public(everyday.argwhere)
array_equal = public(everyday.array_equal)
array_split = public(everyday.array_split)
atleast_1d = public(everyday.atleast_1d)
atleast_2d = public(everyday.atleast_2d)
average = public(everyday.average)
bincount = public(everyday.bincount)
block = public(everyday.block)
column_stack = public(everyday.column_stack)
convolve = public(everyday.convolve)
copy = public(everyday.copy)
corrcoef = public(everyday.corrcoef)
correlate = public(everyday.correlate)
cov = public(everyday.cov)
cross = public(everyday.cross)
deg2rad = public(everyday.deg2rad)
delete = public(everyday.delete)
diag = public(everyday.diag)
dstack = public(everyday.dstack)
exp2 = public(everyday.exp2)
flatnonzero = public(everyday.flatnonzero)
fliplr = public(everyday.fliplr)
flipud = public(everyday.flipud)
fmax = public(everyday.fmax)
fmin = public(everyday.fmin)
gradient = public(everyday.gradient)
histogram = public(everyday.histogram)
hstack = public(everyday.hstack)
identity = public(everyday.identity)
inner = public(everyday.inner)
interp = public(everyday.interp)
isclose = public(everyday.isclose)
kron = public(everyday.kron)
logspace = public(everyday.logspace)
median = public(everyday.median)
nan_to_num = public(everyday.nan_to_num)
nanmax = public(everyday.nanmax)
nanmean = public(everyday.nanmean)
nanmedian = public(everyday.nanmedian)
nanmin = public(everyday.nanmin)
nanpercentile = public(everyday.nanpercentile)
nanquantile = public(everyday.nanquantile)
nanstd = public(everyday.nanstd)
nansum = public(everyday.nansum)
nanvar = public(everyday.nanvar)
percentile = public(everyday.percentile)
polyfit = public(everyday.polyfit)
polyval = public(everyday.polyval)
ptp = public(everyday.ptp)
quantile = public(everyday.quantile)
rad2deg = public(everyday.rad2deg)
ravel = public(everyday.ravel)
sinc = public(everyday.sinc)
transpose = public(everyday.transpose)
trapezoid = public(everyday.trapezoid)
vander = public(everyday.vander)
vdot = public(everyday.vdot)
vstack = public(everyday.vstack)
where = public(everyday.where)
