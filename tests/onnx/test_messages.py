"""The reader of protobuf's wire format, against the onnx package."""

import pickle

import google.protobuf.message
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox
from oxfuse._kernels.protobuf import DecodeError
from oxfuse.compat.descriptions import tensor_type
from oxfuse.graph.dtypes import CASTABLE
from oxfuse.onnx import messages
from oxfuse.onnx.element_types import type_code
from oxfuse.onnx.files import ModelFile
from oxfuse.onnx.wire import as_onnx, parse

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20, "own" : 1]>
    main (float[n, 2] x, seq(map(int64, float[?])) s, optional(bool) c) => (float[n, 2] y)
        <uint64[2] u = {1, 18446744073709551615}, int8[2] i = {-3, 4}, double d = {0.1}, string t = {"é"}> {
        y = own.F <ints = [-1, 300], floats = [0.1, -2.5], names = ["a", ""], f = 0.5> (x)
    }
    <domain: "own", opset_import: ["" : 20]>
    F <f: float = 2.0> (a) => (b) {
        b = If (a) <then_branch = g () => (p) {p = Elu <alpha: float = @f> (a)}>
    }""")
MODEL.graph.node[0].attribute[-1].f = 1e-45  # The parser of onnx 1.19 refuses a subnormal.


def test_every_field_that_is_read_comes_back_as_onnx_wrote_it():
    read = parse(MODEL.SerializeToString(), messages.ModelProto())
    assert as_onnx(read, onnx.ModelProto()) == MODEL
    assert as_onnx(pickle.loads(pickle.dumps(read)), onnx.ModelProto()) == MODEL
    assert as_onnx(ModelFile(MODEL, ox.Limits()).model, onnx.ModelProto()) == MODEL


@pytest.mark.parametrize(
    "data",
    [
        b"\x0a\x02\x02\x03\x08\x04",  # dims, packed and then not
        b"\x25\x00\x00\x80\x3f\x22\x04\x00\x00\x00\x40",  # floats, likewise
        b"\x10\x01\x10\x07",  # the last type counts
        b"\x10\xff\xff\xff\xff\x0f",  # a negative int32 in five bytes
        b"\x15\x01\x00\x00\x00\x08\x05",  # a known field of the wrong wire type
        b"\xa3\x06\x08\x09\xa4\x06\xa1\x06abcdefgh\x08\x05",  # an unknown group, and an unknown fixed64
    ],
)
def test_unusual_encodings_mean_what_they_do_to_protobuf(data):
    wanted = onnx.TensorProto.FromString(data)
    wanted.DiscardUnknownFields()
    assert as_onnx(parse(data, messages.TensorProto()), onnx.TensorProto()) == wanted


def test_two_models_end_to_end_are_merged():
    data = MODEL.SerializeToString() * 2
    assert as_onnx(parse(data, messages.ModelProto()), onnx.ModelProto()) == onnx.ModelProto.FromString(data)


def test_a_damaged_file_is_refused_only_if_protobuf_refuses_it():
    whole, random, refused = MODEL.SerializeToString(), np.random.default_rng(0), 0
    for place in range(len(whole)):
        for data in whole[:place], whole[:place] + random.bytes(1) + whole[place + 1 :]:
            try:
                parse(data, messages.ModelProto())
            except DecodeError:
                refused += 1
                with pytest.raises(google.protobuf.message.DecodeError):
                    onnx.ModelProto.FromString(data)
    assert refused > len(whole) // 2


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", sorted(CASTABLE, key=str), ids=str)
def test_a_tensor_of_any_type_is_read_from_bytes_or_from_a_list(dtype, raw):
    code = type_code(dtype)
    if code not in onnx.TensorProto.DataType.values():
        pytest.skip("this onnx lacks the type")
    assert tensor_type(code) == f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
    values = np.array([1, -1, 0.5, -2, 1] if dtype != ml_dtypes.float8_e8m0fnu else [1, 2, 4, 0.5, 8])
    array = (values.astype(np.int64) if "int" in dtype.name else values).astype(dtype)
    proto = numpy_helper.from_array(array) if raw else helper.make_tensor("", code, [5], array)
    read = ModelFile(MODEL, ox.Limits()).tensor(parse(proto.SerializeToString(), messages.TensorProto()))
    assert (read.dtype, ox.digest(read)) == (dtype, ox.digest(numpy_helper.to_array(proto)))


def test_a_message_that_no_file_could_hold_is_refused():
    model = onnx.ModelProto()
    graph = model.graph
    for _ in range(400):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    with pytest.raises(ox.errors.InvalidModel, match="nested too deeply"):
        ox.load(model)
