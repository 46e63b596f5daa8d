"""Narrow and quantized weights decode to what their formats say, and stay as small as they came."""

import pickle
import weakref

import gguf
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import oxfuse as ox
from oxfuse.onnx.files import ModelFile
from oxfuse.testing import assert_same_bits
from oxfuse.testing.data import Sampler
from oxfuse.weights.affine import of_codes
from oxfuse.weights.encoded import encoded, narrowed, widened
from oxfuse.weights.ggml import BLOCKS, ggml_weight
from oxfuse.weights.store import Storage, Weight


@pytest.mark.parametrize("name", BLOCKS)
def test_a_gguf_format_decodes_as_its_own_library_does(name):
    kind = gguf.GGMLQuantizationType[name]
    assert BLOCKS[name] == gguf.GGML_QUANT_SIZES[kind]
    elements, size = BLOCKS[name]
    rows = np.random.default_rng(0).integers(0, 256, (576, 512 // elements * size), np.uint8)
    with np.errstate(all="ignore"):
        wanted = gguf.dequantize(rows, kind)
    weight = ggml_weight(name, rows)
    assert_same_bits(weight.array(), wanted)
    assert sum(part.nbytes for part in encoded(weight).parts if part is not None) <= 1.2 * rows.nbytes


def random_bytes(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def n_bits(bits, block, depth, zeros, scales="float32"):
    blocks = -(-depth // block)
    tensors = {"w": random_bytes(70, blocks, block * bits // 8), "s": Sampler()(70 * blocks).astype(scales)}
    if zeros:
        tensors["z"] = (
            random_bytes(70, -(-blocks * bits // 8)) if zeros == "packed" else Sampler()(70, blocks) * 3
        )
    attributes = f"K={depth}, N=70, bits={bits}, block_size={block}"
    return f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(tensors)})", tensors, depth


def dequantized(attributes, product, shape, scales, dtype="int8", real="float32"):
    tensors = {
        "w": random_bytes(*shape).view(dtype),
        "s": Sampler()(*scales).astype(real),
        "z": random_bytes(*scales).view(dtype),
    }
    return f"v = DequantizeLinear{attributes}(w, s, z)  y = {product}(x, v)", tensors, 96


def in_float16(body, tensors, depth):
    return f"h = Cast<to=10>(x)  {body.replace('(x,', '(h,')}", tensors, depth


MODELS = {
    "4 bits": n_bits(4, 32, 96, None),
    "4 bits, zero points": n_bits(4, 16, 96, "packed"),
    "4 bits, a short last block": n_bits(4, 64, 100, "packed"),
    "4 bits, fractional zero points": n_bits(4, 32, 64, "float"),
    "2 bits": n_bits(2, 128, 256, "packed"),
    "8 bits": n_bits(8, 32, 64, None),
    "8 bits, float16 scales": n_bits(8, 32, 64, "packed", "float16"),
    "by column": dequantized("<axis=1>", "MatMul", (96, 70), (70,)),
    "by row": dequantized("<axis=0>", "Gemm<transB=1>", (70, 96), (70,), "uint8"),
    "by tensor": dequantized("", "MatMul", (96, 70), ()),
    "by block": dequantized("<axis=0, block_size=32>", "MatMul", (96, 70), (3, 70)),
    "float16": ("v = Cast<to=1>(w)  y = MatMul(x, v)", {"w": Sampler()(96, 70).astype("float16")}, 96),
    "4 bits, in float16": in_float16(*n_bits(4, 32, 96, "packed", "float16")),
    "by block, rounded to float16": in_float16(
        *dequantized("<axis=0, block_size=32>", "MatMul", (96, 70), (3, 70), real="float16")
    ),
    "by row, rounded to float16": in_float16(
        *dequantized("<axis=0>", "Gemm<transB=1>", (70, 96), (70,), "uint8", "float16")
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_onnx_weight_stays_packed_with_the_bits_of_its_expansion(parse, target, monkeypatch, name):
    body, tensors, depth = MODELS[name]
    source = parse(f"(float[n, {depth}] x) => (y) {{ {body} }}", 21)
    fed = parse(f"(float[n, {depth}] x) => (y) {{ {body} }}", 21)
    for key, tensor in tensors.items():
        source.graph.initializer.append(proto := numpy_helper.from_array(tensor, key))
        fed.graph.input.add(name=key).type.CopyFrom(
            onnx.helper.make_tensor_type_proto(proto.data_type, tensor.shape)
        )
    expanded = ox.compile(fed, "reference")

    read, array = [], Storage.array
    monkeypatch.setattr(Storage, "array", lambda storage: read.append(storage) or array(storage))
    model = target.compile(source)
    if target.backend in ("cpu", "cuda"):
        widest = tensors["w"].itemsize
        assert all(each.dtype.itemsize <= widest for each in read if np.prod(each.shape) >= 70 * depth)
    for one in model, pickle.loads(pickle.dumps(model)):
        for rows in 1, 5:
            x = Sampler()(rows, depth)
            assert_same_bits(one.run([x])[0], expanded.run({"x": x, **tensors})[0])


def test_scales_that_no_kernel_takes_leave_a_rounded_weight_in_float16():
    codes, scales = Weight.of(random_bytes(70, 96)), Weight.of(Sampler()(1, 96))
    weight = of_codes(codes, scales, 3, (70, 1))
    matrix = encoded(widened(narrowed(weight)))
    assert matrix.bits == 16
    assert_same_bits(matrix.decode(), weight.array().astype(np.float16).astype(np.float32))


def test_a_rounded_weight_shares_its_codes_and_decodes_to_float16():
    weight = of_codes(Weight.of(random_bytes(70, 96)), Weight.of(Sampler()(70, 3)), 3, (1, 32))
    matrix = encoded(widened(narrowed(weight)))
    assert matrix.parts is encoded(weight).parts
    assert_same_bits(matrix.decode(), weight.array().astype(np.float16).astype(np.float32))


def test_the_codes_of_a_file_are_freed_once_they_are_encoded(parse):
    body, tensors, depth = n_bits(4, 32, 256, None)
    source = parse(f"(float[n, {depth}] x) => (y) {{ {body} }}", 21)
    source.graph.initializer.extend(numpy_helper.from_array(tensor, key) for key, tensor in tensors.items())
    file = ModelFile(source.SerializeToString(), ox.Limits())
    first_copy = weakref.ref(file.tensor(file.model.graph.initializer[0]).base)
    ox.compile(file)
    assert first_copy() is None
    assert (file.tensor(file.model.graph.initializer[0]) == tensors["w"]).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_pickled_graph_holds_its_weights_as_small_as_they_came(parse, name):
    body, tensors, depth = MODELS[name]
    source = parse(f"(float[n, {depth}] x) => (y) {{ {body} }}", 21)
    source.graph.initializer.extend(numpy_helper.from_array(tensor, key) for key, tensor in tensors.items())
    graph, x = ox.optimize(ox.load(source)).graph, Sampler()(2, depth)
    (wanted,) = ox.compile(graph).run([x])
    pickled = pickle.dumps(graph)
    assert len(pickled) < 4 * 70 * depth
    assert_same_bits(ox.compile(pickle.loads(pickled)).run([x])[0], wanted)
