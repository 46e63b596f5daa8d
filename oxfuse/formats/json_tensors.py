"""Tensors as JSON: a shape, and flat values in row-major order. A complex element is two values."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from oxfuse.errors import DataLength, InvalidShape, InvalidTensorFile, NonFiniteNumber
from oxfuse.formats.documents import Part, parse
from oxfuse.graph import dims
from oxfuse.graph.dtypes import (
    BOOL,
    CASTABLE,
    COMPLEX,
    FLOAT32,
    FLOAT64,
    FLOATS,
    OBJECT,
    Data,
    DType,
    as_dtype,
    real_dtype,
)
from oxfuse.graph.limits import Limits, check_tensor
from oxfuse.numerics._types import as_pairs, from_pairs, integer_limits
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode

# JSON has no such numbers, so they are written as these strings.
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_ALIASES = {"f32": FLOAT32, "string": OBJECT}


def dtype_name(dtype: DType) -> str:
    return "string" if dtype.kind in "OU" else dtype.name


def read_dtype(part: Part) -> DType:
    if part.of(str) not in CASTABLE | COMPLEX and part.value not in _ALIASES:
        raise part.refuse(f"{part} is not an element type, such as f32, float16, int64, bool or string")
    return as_dtype(_ALIASES.get(part.value, part.value))


def read_size(part: Part) -> int:
    if type(part.value) is not int or part.value < 0:
        raise part.refuse(f"a size is a whole number from 0, not {part}", InvalidShape)
    return part.value


def read_array(shape: Part, values: Part, dtype: DType, limits: Limits | None = None) -> Data:
    sizes = tuple(map(read_size, shape.items()))
    with shape.blamed():
        check_tensor(limits or Limits(), sizes, dtype.itemsize)
    items = values.of(list)
    if items and type(items[0]) is list:
        raise values.refuse("the values must be one flat array, in row-major order")
    if len(items) != (needed := math.prod(sizes) * (2 if dtype in COMPLEX else 1)):
        problem = f"the shape {dims.show(sizes)} needs {needed} values, not {len(items)}"
        parts = ": a real and an imaginary part for each element" if dtype in COMPLEX else ""
        raise values.refuse(problem + parts, DataLength)
    if dtype in COMPLEX:
        return from_pairs(_floats(values, real_dtype(dtype)).reshape(-1, 2)).reshape(sizes)
    if dtype in FLOATS:
        return _floats(values, dtype).reshape(sizes)
    if dtype == OBJECT:
        _require(values, "a string", lambda x: type(x) is str)
    elif dtype == BOOL:
        _require(values, "true or false", lambda x: x in (0, 1))
    else:
        bounds = integer_limits(dtype)
        _require(values, f"a whole number that fits {dtype}", lambda x: _is_whole(x, bounds.min, bounds.max))
        items = list(map(int, items))
    return np.array(items, dtype).reshape(sizes)


def _is_whole(x: Any, low: int, high: int) -> bool:
    # A larger float has lost digits already.
    return (type(x) is int or (type(x) is float and x.is_integer() and abs(x) < 2**53)) and low <= x <= high


def _require(values: Part, what: str, fits: Callable[[Any], bool]) -> None:
    for index, item in enumerate(values.value):
        if not fits(item):
            raise values[index].refuse(f"expected {what}, found {values[index]}")


@ieee_mode()
def _floats(values: Part, dtype: DType) -> Data:
    items = values.value
    if not set(map(type, items)) <= {int, float}:
        _require(values, "a number", lambda x: type(x) in (int, float) or x in tuple(_NON_FINITE))
        items = [_NON_FINITE.get(x, x) for x in items]
    array = cast(np.array(items, FLOAT64), dtype)
    for index in np.flatnonzero(~np.isfinite(array)).tolist():
        if type(values.value[index]) is not str:
            problem = f'{values[index]} is not a finite {dtype}; for those write "NaN" or "Infinity", quoted'
            raise values[index].refuse(problem, NonFiniteNumber)
    return array


@ieee_mode()
def plain_values(array: Data) -> list[Any]:
    """The elements for `json.dumps`. A float has the fewest digits that read back as the same bits."""
    if array.dtype in COMPLEX:
        return plain_values(as_pairs(array))
    flat = array.ravel()
    if array.dtype not in FLOATS:
        return list(flat.tolist())
    if array.dtype != FLOAT64:
        exact = cast(flat, FLOAT32)
        flat = np.array([float(np.format_float_scientific(x)) for x in exact])
        # Reading rounds twice, which a rare shortest form does not survive.
        for digits in (8, 9):
            for index in np.flatnonzero(np.isfinite(exact) & (cast(flat, FLOAT32) != exact)):
                flat[index] = float(f"{exact[index].item():.{digits}g}")
    return [x if math.isfinite(x) else json.dumps(x) for x in flat.tolist()]


def output_entry(name: str, array: Data) -> dict[str, Any]:
    dtype = {} if array.dtype == FLOAT32 else {"dtype": dtype_name(array.dtype)}
    return {"name": name, **dtype, "shape": array.shape, "values": plain_values(array)}


def outputs_line(tensors: Iterable[tuple[str, Data]]) -> str:
    return json.dumps({"outputs": [output_entry(*each) for each in tensors]}, separators=(",", ":"))


def _tensor_fields(part: Part) -> dict[str, Part]:
    if type(part.value) is not dict:
        raise part.refuse(f'expected a tensor such as {{"shape": [1, 2], "values": [3, 4]}}, found {part}')
    return part.fields("shape", "values", optional=["dtype"])


def _is_box(part: Part) -> bool:
    return type(part.value) is dict and "values" not in part.value and bool({"lo", "hi"} & part.value.keys())


def _box(part: Part, dtype: DType) -> dict[str, Data]:
    """The ends of floats are float64."""
    fields = part.fields("shape", "lo", "hi")
    wide = FLOAT64 if dtype in FLOATS else dtype
    try:
        return {end: read_array(fields["shape"], fields[end], wide) for end in ("lo", "hi")}
    except NonFiniteNumber as error:
        error.message = "the ends of a box must be finite"
        raise


def read_json_tensors(data: bytes, dtypes: Mapping[str, DType], boxes: bool = False) -> list[tuple[str, Any]]:
    """An inputs file or an outputs line. A tensor that names no type has that of `dtypes`, or float32.

    With `boxes`, an input may have `lo` and `hi` for its values, and is then a dict of those.
    """
    root = parse(data, InvalidTensorFile)
    tensors: list[tuple[str, Any]] = []
    if isinstance(root.of(dict).get("outputs"), list):
        entries = root.fields("outputs")["outputs"].items()
        listed = [entry.fields("name", "shape", "values", optional=["dtype"]) for entry in entries]
        named = [(fields["name"].of(str), fields) for fields in listed]
    else:
        named = []
        for name, part in root.members().items():
            if not _is_box(part):
                named.append((name, _tensor_fields(part)))
            elif boxes:
                tensors.append((name, _box(part, dtypes.get(name, FLOAT32))))
            else:
                problem = "only `analyze` and `conform` take an input with `lo` and `hi`"
                raise part.refuse(f"{problem}, and not with --measure or --against")
    for name, fields in named:
        dtype = read_dtype(fields["dtype"]) if "dtype" in fields else dtypes.get(name, FLOAT32)
        tensors.append((name, read_array(fields["shape"], fields["values"], dtype)))
    return tensors
