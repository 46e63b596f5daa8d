"""Files of tensors: .npz, .npy, .safetensors, ONNX's .pb, and JSON."""

import io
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
from oxfuse.numerics.digests import digest

Named: TypeAlias = Sequence[tuple[str, Data]]

# These hold one tensor.
_SINGLE = (".npy", ".pb")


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


def read_tensors(path: AnyPath, dtypes: Mapping[str, DType] | None = None) -> dict[str, Data]:
    """The tensors of a file by name. One that has none goes by the empty string.

    `dtypes` gives the types of those in a JSON file that state none; the default is float32.
    """
    data, suffix = read_bytes(path), Path(path).suffix.lower()
    if not looks_like_json(data):
        check_suffix(path)
    tensors: dict[str, Data] = {}
    try:
        found = _READERS[suffix](data) if suffix in _READERS else read_json_tensors(data, dtypes or {})
        for name, array in found:
            array = _plain(array)
            first = tensors.setdefault(name, array)
            if first is not array and (first.shape, digest(first)) != (array.shape, digest(array)):
                raise InvalidTensorFile(f"two different tensors are named `{name}`")
    except OxfuseError as error:
        error.message = f"`{path}`: {error.message}"
        raise
    except Exception as error:  # Each library has classes of its own for a broken file.
        raise InvalidTensorFile(f"`{path}` is not a valid {suffix} file: {error}") from None
    return tensors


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


def _read_npz(data: bytes) -> Named:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return [(n.removesuffix(".npy"), _read_npy(archive.read(n))[0][1]) for n in archive.namelist()]


def _write_npz(tensors: Named) -> bytes:
    # Not `np.savez`, which takes names as keywords, and so mistakes `file` for its own.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in dict(tensors).items():
            if "\0" in name:
                raise ValueError(f"an archive cannot hold the name {name!r}")
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _write_npy([(name, array)]))
    return buffer.getvalue()


def _read_safetensors(data: bytes) -> Named:
    from safetensors import deserialize  # Its NumPy reader lacks the narrow floats.

    narrow = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "BOOL": "bool"}
    tensors = []
    for name, view in sorted(deserialize(data)):  # type: ignore[no-untyped-call]
        kind = view["dtype"]
        dtype = narrow.get(kind) or f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        tensors.append((name, np.frombuffer(view["data"], dtype).reshape(view["shape"])))
    return tensors


def _write_safetensors(tensors: Named) -> bytes:
    from safetensors.numpy import save

    data = save({name: np.asarray(array, order="C") for name, array in tensors})
    _read_safetensors(data)  # It writes a few names and types that cannot be read back.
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
    ".safetensors": _read_safetensors,
    ".pb": _read_pb,
}
_WRITERS: Mapping[str, Callable[[Named], bytes]] = {
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".safetensors": _write_safetensors,
    ".pb": _write_pb,
    ".json": lambda tensors: f"{outputs_line(tensors)}\n".encode(),
}
