"""Files of tensors: .npz, .npy, .safetensors, ONNX's .pb, and JSON."""

import io
import math
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from oxfuse.errors import InvalidTensorFile, OxfuseError
from oxfuse.formats.files import AnyPath, read_bytes, write_whole
from oxfuse.formats.json_tensors import outputs_line, read_json_tensors
from oxfuse.formats.sources import looks_like_json
from oxfuse.graph.dtypes import BOOL, OBJECT, Data, DType, as_dtype
from oxfuse.graph.limits import Limits, check_tensor, or_default
from oxfuse.numerics.digests import digest

Named: TypeAlias = Sequence[tuple[str, Data]]

# These hold one tensor.
_SINGLE = (".npy", ".pb")
# NumPy reads no header that is longer.
_MAX_NPY_HEADER = 2**14
_SAFETENSORS_TYPES = {
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "C64": "<c8",
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def flattened(values: Iterable[tuple[str, Any]]) -> list[tuple[str, Data]]:
    """A model's values as plain tensors. docs/cli.md says how sequences and maps are spelled."""
    tensors = []
    for name, value in values:
        if _are_scores(value):
            value = {key: [item[key] for item in value] for key in value[0]}
        if isinstance(value, dict):
            tensors += flattened([(f"{name}.keys", np.array(list(value)))])
            tensors += flattened([(f"{name}.values", np.array(list(value.values())).T)])
        elif isinstance(value, list):
            tensors += flattened((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif value is not None:
            tensors.append((name, _plain(np.asarray(value))))
    return tensors


def _are_scores(value: Any) -> bool:
    """Whether it is what a classifier returns: for each row, a map with the same keys."""
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(item, dict) and list(item) == list(value[0]) for item in value)


def _plain(array: Data) -> Data:
    if array.size and not array.itemsize:  # A header alone could declare any number of them.
        raise InvalidTensorFile(f"the elements of type {array.dtype.str} have no width")
    if array.dtype == BOOL:  # The kernels count on every true being a 1.
        return np.asarray(array.view(np.uint8) != 0)
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "surrogateescape")
    return array.astype(as_dtype(array.dtype), copy=False)


def named_file(file: AnyPath, names: Collection[str]) -> tuple[str | None, AnyPath]:
    """`NAME=FILE` in its two parts. Either may hold an equals sign itself."""
    if isinstance(file, str):
        for name in sorted(names, key=len, reverse=True):
            if file.startswith(f"{name}="):
                return name, file.removeprefix(f"{name}=")
        name, sign, rest = file.partition("=")
        if sign and os.sep not in name and not Path(file).exists():
            return name, rest
    return None, file


def read_tensors(
    path: AnyPath, dtypes: Mapping[str, DType] | None = None, *, limits: Limits | None = None
) -> dict[str, Data]:
    """The tensors of a file by name. One that has none goes by the empty string.

    `dtypes` gives the types of those in a JSON file that state none; the default is float32.
    """
    return each_once(path, read_entries(path, dtypes, limits))


def each_once(path: AnyPath, entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for name, array in entries:
        first = tensors.setdefault(name, array)
        if first is not array and (first.shape, digest(first)) != (array.shape, digest(array)):
            raise InvalidTensorFile(f"`{path}`: two different tensors are named `{name}`")
    return tensors


def read_entries(
    path: AnyPath, dtypes: Mapping[str, DType] | None, limits: Limits | None, boxes: bool = False
) -> list[tuple[str, Any]]:
    """The tensors of a file, whose names may repeat. `boxes` is that of `read_json_tensors`."""
    data, suffix, limits = read_bytes(path), Path(path).suffix.lower(), or_default(limits)
    if not looks_like_json(data):
        check_suffix(path)
    try:
        if suffix == ".npz":
            _check_npz(data, limits)
        found = _READERS[suffix](data) if suffix in _READERS else read_json_tensors(data, dtypes or {}, boxes)
        entries = [(name, x if isinstance(x, dict) else _plain(x)) for name, x in found]
        for _, entry in entries:
            array = entry["lo"] if isinstance(entry, dict) else entry
            check_tensor(limits, array.shape, array.itemsize)
    except OxfuseError as error:
        error.message = f"`{path}`: {error.message}"
        raise
    except Exception as error:  # Each library has classes of its own for a broken file.
        raise InvalidTensorFile(f"`{path}` is not a valid {suffix} file: {error}") from None
    return entries


def write_tensors(path: AnyPath, tensors: Mapping[str, Any]) -> None:
    """Write the format that the suffix names. The file is written whole or not at all."""
    write_whole((path, encoded(path, flattened(tensors.items()))))


def check_suffix(path: AnyPath) -> None:
    if Path(path).suffix.lower() not in _WRITERS:
        raise InvalidTensorFile(f"`{path}` must end in one of {', '.join(_WRITERS)}")


def encoded(path: AnyPath, tensors: Named) -> bytes:
    check_suffix(path)
    suffix, names = Path(path).suffix.lower(), list(dict(tensors))
    try:
        if suffix in _SINGLE and len(names) != 1:
            raise ValueError(f"it holds one tensor, and there are {names}; choose one with NAME=FILE")
        return _WRITERS[suffix](tensors)
    except Exception as error:
        raise InvalidTensorFile(f"cannot write `{path}`: {error}") from None


def _read_npy(data: bytes) -> Named:
    return [("", np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))]


def _write_npy(tensors: Named) -> bytes:
    (name, array), buffer = tensors[0], io.BytesIO()
    stored = array.astype(str) if array.dtype == OBJECT else array
    if array.dtype.isbuiltin == 2 or (array.dtype == OBJECT and stored.tolist() != array.tolist()):
        raise ValueError(f"NumPy's files cannot hold `{name}` ({array.dtype}); .pb and .json can")
    np.save(buffer, stored, allow_pickle=False)
    return buffer.getvalue()


def _check_npz(data: bytes, limits: Limits) -> None:
    """A small archive can unpack to any size, so every header is judged before any values are unpacked."""
    npy = np.lib.format
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            # zipfile cannot unpack the others a little at a time.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"`{member.filename}` is compressed by a method that NumPy does not use")
            with archive.open(member) as file:
                head = io.BytesIO(file.read(_MAX_NPY_HEADER))
            read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read(head)
            check_tensor(limits, shape, dtype.itemsize)
            found, needed = member.file_size - head.tell(), math.prod(shape) * dtype.itemsize
            if found != needed and not dtype.hasobject:
                raise ValueError(f"`{member.filename}` has {found} bytes, and its shape needs {needed}")


def _read_npz(data: bytes) -> Named:
    tensors = []
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
            tensors.append((member.filename.removesuffix(".npy"), array))
    return tensors


def _write_npz(tensors: Named) -> bytes:
    # Not `np.savez`, which takes names as keywords, and so mistakes `file` for its own.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in dict(tensors).items():
            if "\0" in name:
                raise ValueError(f"an archive cannot hold the name {name!r}")
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _write_npy([(name, array)]))
    return buffer.getvalue()


def read_safetensors(data: bytes) -> Named:
    from safetensors import deserialize  # Its NumPy reader lacks the narrow floats.

    tensors = []
    for name, view in sorted(deserialize(data)):  # type: ignore[no-untyped-call]
        if (dtype := _SAFETENSORS_TYPES.get(view["dtype"])) is None:
            raise InvalidTensorFile(f"`{name}` has the type {view['dtype']}, which oxfuse does not read")
        tensors.append((name, np.frombuffer(view["data"], as_dtype(dtype)).reshape(view["shape"])))
    return tensors


def write_safetensors(tensors: Named, metadata: dict[str, str] | None = None) -> bytes:
    from safetensors.numpy import save

    data = save({name: np.asarray(array, order="C") for name, array in tensors}, metadata)
    read_safetensors(data)  # It writes a few names and types that cannot be read back.
    return data


def _read_pb(data: bytes) -> Named:
    import onnx

    proto = onnx.TensorProto.FromString(data)
    if proto.data_location == proto.EXTERNAL or not proto.data_type:
        raise ValueError("it is not a TensorProto that holds its own data")
    return [(str(proto.name), onnx.numpy_helper.to_array(proto))]


def _write_pb(tensors: Named) -> bytes:
    import onnx

    name, array = tensors[0]
    return bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())


_READERS: Mapping[str, Callable[[bytes], Named]] = {
    ".npz": _read_npz,
    ".npy": _read_npy,
    ".safetensors": read_safetensors,
    ".pb": _read_pb,
}
_WRITERS: Mapping[str, Callable[[Named], bytes]] = {
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".safetensors": write_safetensors,
    ".pb": _write_pb,
    ".json": lambda tensors: f"{outputs_line(tensors)}\n".encode(),
}
