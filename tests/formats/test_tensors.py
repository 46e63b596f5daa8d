import io
import json
import zipfile

import ml_dtypes
import numpy as np
import pytest

from oxfuse import Limits, errors, evidence
from oxfuse.evidence import read_tensors, write_tensors
from oxfuse.formats.json_tensors import outputs_line
from oxfuse.testing import assert_same_bits

SUFFIXES = [".npz", ".npy", ".safetensors", ".pb", ".json"]
ARRAYS = {
    "float32": np.float32([[0.1, -0.0, np.nan], [np.inf, 2**-149, -np.inf]]).T,
    "float64": np.array(np.pi),
    "float16": np.float16([65504, 6e-8]),
    "complex64": np.complex64([[0.1 - 2j, complex(np.nan, -0.0)]]).T,
    "complex128": np.array(complex(np.pi, -np.inf)),
    "int64": np.array([-(2**63), 2**63 - 1]),
    "bool": np.array([True, False]),
    "empty": np.zeros((0, 3), np.uint8),
    "bfloat16": np.array([0.1, -3], ml_dtypes.bfloat16),
    "string": np.array(["é", ""], object),
}
CANNOT_HOLD = {
    (".npz", "bfloat16"),
    (".npy", "bfloat16"),
    (".safetensors", "string"),
    (".safetensors", "complex128"),
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_format_keeps_every_bit_or_writes_nothing(tmp_path, suffix, kind):
    path, tensors = tmp_path / f"out{suffix}", {"/layer/y": ARRAYS[kind]}
    if (suffix, kind) in CANNOT_HOLD:
        with pytest.raises(errors.InvalidTensorFile):
            write_tensors(path, tensors)
        assert list(tmp_path.iterdir()) == []
    else:
        write_tensors(path, tensors)
        assert_same_bits(path, tensors)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    write_tensors(path, {"y": np.arange(50.0)})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(errors.InvalidTensorFile, match=path.name):
        read_tensors(path)


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(errors.InvalidTensorFile, match="pickle"):
        read_tensors(tmp_path / "x.npy")


def test_numpy_reads_our_archives(tmp_path):
    write_tensors(tmp_path / "out.npz", {"file": np.int8([1]), "scores": [{"a": 0.5, "b": 1.0}] * 3})
    with np.load(tmp_path / "out.npz") as archive:
        assert {name: x.shape for name, x in archive.items()} == {
            "file": (1,),
            "scores.keys": (2,),
            "scores.values": (3, 2),
        }


def test_json_has_the_fewest_digits_that_read_back(tmp_path):
    assert outputs_line([("y", np.float32([0.1, 2, 1 / 3]))]).endswith("[0.1,2.0,0.33333334]}]}")
    bits = np.random.default_rng(0).integers(2**32, size=5000).astype(np.uint32)
    # The shortest digits of this one round to a tie in float64.
    x = np.append(bits, np.uint32(0x15AE43FD)).view(np.float32)
    write_tensors(tmp_path / "x.json", {"x": x})
    assert_same_bits(tmp_path / "x.json", x)


def test_json_takes_the_declared_type_and_keeps_a_negative_zero(tmp_path):
    (tmp_path / "in.json").write_text(
        '{"i": {"shape": [2], "values": [7, 8.0]}, "x": {"values": [-0], "shape": []}}'
    )
    found = read_tensors(tmp_path / "in.json", {"i": np.dtype(np.int32)})
    assert_same_bits(found, {"i": np.int32([7, 8]), "x": np.float32(-0.0)})


@pytest.mark.parametrize(
    ("entry", "code", "location"),
    [
        ([1, 2], "E102", "x"),
        ({"shape": [2], "values": [1]}, "E008", "x.values"),
        ({"shape": [1, 1], "values": [[1]]}, "E102", "x.values"),
        ({"shape": [1], "values": ["1,5"]}, "E102", "x.values[0]"),
        ({"shape": [2], "values": [1, 1.5], "dtype": "int64"}, "E102", "x.values[1]"),
        ({"shape": [1], "values": [256], "dtype": "uint8"}, "E102", "x.values[0]"),
        ({"shape": [1], "values": [1], "dtype": "real"}, "E102", "x.dtype"),
        ([[1, 2]], "E102", "x"),
    ],
)
def test_bad_json_is_refused_with_its_path(tmp_path, entry, code, location):
    (tmp_path / "in.json").write_text(json.dumps({"x": entry}))
    with pytest.raises(errors.OxfuseError) as caught:
        read_tensors(tmp_path / "in.json")
    assert (caught.value.code, caught.value.location) == (code, location)


def test_a_link_and_its_files_mode_survive_writing(tmp_path):
    real, link = tmp_path / "real.npy", tmp_path / "link.npy"
    real.touch(0o600)
    link.symlink_to(real)
    write_tensors(link, {"y": np.int8([4])})
    assert (link.is_symlink(), real.stat().st_mode & 0o777, np.load(real).tolist()) == (True, 0o600, [4])


@pytest.mark.parametrize(
    ("code", "one"),
    [("E4M3", 0x38), ("E4M3FNUZ", 0x40), ("E5M2", 0x3C), ("E5M2FNUZ", 0x40), ("E8M0", 0x7F)],
)
def test_every_float8_type_of_safetensors_is_read_and_written(tmp_path, code, one):
    header = json.dumps({"x": {"dtype": f"F8_{code}", "shape": [256], "data_offsets": [0, 256]}}).encode()
    path = tmp_path / "x.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(range(256)))
    x = read_tensors(path)["x"]
    assert (float(x[one]), x.tobytes()) == (1, bytes(range(256)))
    write_tensors(path, {"x": x})
    assert f'"F8_{code}"'.encode() in path.read_bytes()
    assert_same_bits(path, x)


def archive(path, shape, values, compression=zipfile.ZIP_DEFLATED):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w", compression) as file:
        file.writestr("x.npy", header.getvalue() + bytes(4 * values))
    return path


@pytest.mark.parametrize(
    ("contents", "error", "words"),
    [
        (((2**20,), 2**20), errors.TensorLimit, "max_bytes"),
        (((2**40,), 0), errors.TensorLimit, "max_elements"),
        (((2,), 2**20), errors.InvalidTensorFile, "its shape needs 8"),
        (((2,), 2, zipfile.ZIP_BZIP2), errors.InvalidTensorFile, "compressed by a method"),
    ],
)
def test_an_archive_is_judged_before_it_is_unpacked(tmp_path, parse, monkeypatch, contents, error, words):
    model, limits = parse("(float[n] x) => (y) { y = Neg(x) }"), Limits(max_bytes=1000)
    assert evidence.run(model, archive(tmp_path / "x.npz", (2,), 2), limits=limits).outputs[0].shape == (2,)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(error, match=words):
        evidence.run(model, archive(tmp_path / "x.npz", *contents), limits=limits)
