"""What needs no GPU: generating kernels, and compiling them with NVRTC."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cuda import CudaBackend
from oxfuse.backends.cuda.lowering import lower
from oxfuse.backends.cuda.properties import DeviceProperties
from oxfuse.graph.sizes import Sizes
from oxfuse.kernel.steps import Scratch
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops.attention import attend
from oxfuse.ops.convolution import conv
from oxfuse.ops.integer_matmul import integer_conv
from oxfuse.passes.tuning import tuned
from oxfuse.plan.schedule import schedule
from oxfuse.testing.case import record
from oxfuse.testing.data import Sampler
from oxfuse.weights.encoded import widened
from oxfuse.weights.ggml import BLOCKS, ggml_weight
from oxfuse.weights.store import Weight

compiler = pytest.importorskip("oxfuse.backends.cuda.compiler", exc_type=ImportError)

HOPPER, TURING = DeviceProperties(90, 132, 227 * 1024), DeviceProperties(75, 40, 64 * 1024)


def launches(graph, properties=HOPPER):
    return [
        launch
        for task in lower(schedule(tuned(ox.optimize(graph).graph, CudaBackend.tuning)), properties)
        for launch in task.launches
    ]


@cache
def binary(text, arch):
    """Graphs have kernels in common, and each takes about a second."""
    return compiler.binary(text, arch)


def compile_all(graph, properties):
    found = launches(graph, properties)
    assert max(launch.shared_bytes for launch in found) <= properties.shared_bytes
    texts = {launch.text for launch in found}
    assert {binary(text, properties.arch)[:4] for text in texts} == {b"\x7fELF"}
    return "\n".join(texts)


def convnet(x):
    sample = Sampler()
    x = ops.nn.relu(conv(x, sample(16, 40, 3, 3), sample(16), strides=[2, 2], pads=[1] * 4))
    x = ops.nn.max_pool(x, 2)
    y = conv(conv(x, sample(16, 1, 3, 3), pads=[1] * 4, groups=16), sample(16, 16, 1, 1))
    return ops.mean(x + y, (2, 3)) @ sample(16, 10)


@pytest.mark.slow
def test_every_kernel_of_a_transformer_compiles():
    text = compile_all(ox.load(Path(ox.__file__).parent / "demo/encoder.onnx"), HOPPER)
    assert "attention<" in text
    assert "product<" in text


@pytest.mark.parametrize("properties", [HOPPER, TURING], ids=["hopper", "turing"])
def test_every_kernel_of_a_convnet_compiles(properties):
    text = compile_all(record(convnet, [Sampler()(2, 40, 32, 32)]), properties)
    assert "PADDED = 2" in text


@pytest.mark.parametrize("properties", [HOPPER, TURING], ids=["hopper", "turing"])
def test_bytes_go_to_tensor_cores_with_no_im2col(properties):
    def function(x):
        weights, zero = ops.asarray(np.ones((8, 4, 3, 3), np.int8)), ops.asarray(np.uint8(7))
        return integer_conv(x, weights, zero, None, strides=None, pads=[1] * 4, dilations=None, groups=1)

    assert "BYTES = 1" in compile_all(record(function, [np.zeros((1, 4, 5, 5), np.uint8)]), properties)


@pytest.mark.parametrize("shape", [(2, 8192), (2, 50_000), (2, 5000)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_fit_the_shared_memory_of_the_oldest_gpu(dtype, shape):
    found = launches(record(ops.nn.log_softmax, [np.zeros(shape, dtype)]), TURING)
    assert max(launch.shared_bytes for launch in found) <= TURING.shared_bytes


def test_rows_that_turn_out_short_take_no_scratch():
    graph = record(lambda x: ops.mean(x, (1, 2)), [np.zeros((1, 7, 7), "f")], [["n", "h", "w"]])
    needs = [x.bytes for launch in launches(graph) for x in launch.arguments if isinstance(x, Scratch)]
    assert not any(Sizes({"n": 1000, "h": 7, "w": 7}).shape(needs))
    assert any(Sizes({"n": 1000, "h": 70, "w": 70}).shape(needs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_attention_fits_the_shared_memory_of_the_oldest_gpu(dtype):
    x = Sampler()(1, 64, dtype=dtype)
    found = launches(record(lambda x: ops.nn.softmax(x @ x.mT) @ x, [x], [["n", 64]]), TURING)
    assert max(launch.shared_bytes for launch in found) <= TURING.shared_bytes


def test_the_cpu_backends_functions_compile_for_a_gpu():
    def all_of_them(x):
        for name in FUNCTIONS:
            x = getattr(ops, name)(x)
        return x

    assert compile_all(record(all_of_them, [Sampler()(3)]), HOPPER).count("= round_") == len(FUNCTIONS)


def test_a_models_names_do_not_reach_the_source():
    b = ox.GraphBuilder()
    x = b.input("hostile */", ["hostile;", 8])
    y = b.node("hostile}", "MatMul", [x, b.constant('hostile"', Sampler()(8, 8))])
    found = launches(b.finish([b.node("hostile\n", "Softmax", [y])]))
    assert len(found) > 1
    assert not [launch for launch in found if "hostile" in launch.text]


def test_fixed_sizes_leave_one_tile_and_symbols_several():
    x = Sampler()(64, 512)
    assert len(launches(record(lambda x: x @ x.mT, [x]))) == 1
    assert len(launches(record(lambda x: x @ np.ones((512, 512), "f"), [x], [["a", "b", 512]]))) > 1


def test_the_disk_cache_drops_its_oldest_kernels_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_KERNEL_CACHE_SIZE", 4)
    monkeypatch.setattr(compiler, "_compile", lambda text, _: text.encode())
    folder = tmp_path / "kernels"
    folder.mkdir()
    (folder / "notes").write_text("mine")
    for number in range(5):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        compiler.binary(f"kernel {number}", 90)
    left = {path.read_bytes()[-8:] for path in folder.iterdir()}
    assert left == {b"mine", b"kernel 2", b"kernel 3", b"kernel 4"}


def test_the_disk_cache_serves_a_kernel_again_and_survives_damage(tmp_path, monkeypatch):
    (launch,) = launches(record(ops.negative, [Sampler()(3)]))
    compiled, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *both: compiled.append(both) or real(*both))
    code = compiler.binary(launch.text, 90)
    assert (compiler.binary(launch.text, 90), len(compiled)) == (code, 1)

    (path,) = (tmp_path / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert (compiler.binary(launch.text, 90), len(compiled)) == (code, 2)
    assert compiler.binary(launch.text, 80) != code

    monkeypatch.setenv("OXFUSE_CUDA_CACHE", str(path / "not a folder"))
    assert compiler.binary(launch.text, 90) == code


def test_a_failure_of_nvrtc_is_an_error_with_its_log():
    with pytest.raises(ox.errors.BackendError, match="missing_type"):
        compiler.binary("missing_type x;", 90)


@pytest.mark.parametrize(
    ("options", "problem"), [({"isa": "avx2"}, "no option `isa`"), ({"device": -1}, "device")]
)
def test_bad_options_are_refused(options, problem):
    with pytest.raises(ox.errors.BackendError, match=problem):
        CudaBackend().compile(record(ops.negative, [Sampler()(3)]), **options)


@pytest.mark.parametrize("name", ["Q4_0", "Q2_K", "Q6_K"])
@pytest.mark.slow
def test_every_kernel_of_a_quantized_decoder_compiles(name):
    elements, size = BLOCKS[name]
    table = ggml_weight(name, np.zeros((64, 256 // elements * size), np.uint8))
    narrow = widened(Weight.of(np.zeros((256, 256), np.float16)))

    def decoder(tokens, keys):
        x = ops.take(ops.constant(table), tokens, axis=0) @ ops.constant(narrow)
        return attend(x, keys, keys, 0, tokens) @ ops.constant(table).mT

    text = compile_all(record(decoder, [np.zeros(1, int), Sampler()(1, 256)], [["n"], ["c", 256]]), HOPPER)
    assert all(call in text for call in ("take_decoded(", "few_rows<", "product<", "attend<"))
