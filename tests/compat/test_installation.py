import subprocess
import sys

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.compat.type_helper import TypeHelper

HIDDEN = "import oxfuse.compat, oxfuse.onnx.files; sys.path = [p for p in sys.path if '-packages' not in p]"
CLIENT = """
import importlib.metadata, importlib.util, sys
import oxfuse

assert "onnxruntime" not in sys.modules
{before}
finders = list(sys.meta_path)
oxfuse.install()
import onnxruntime as ort
import onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

oxfuse.install()
assert sys.modules["onnxruntime"] is ort
assert ort.InferenceSession is InferenceSession is oxfuse.InferenceSession
assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
assert importlib.metadata.version("onnxruntime") >= "1.20" <= ort.__version__
assert sys.meta_path == finders
try:
    ort.InferenceSession("absent.onnx")
except NoSuchFile as error:
    print(error.code)
"""


@pytest.mark.parametrize(
    "before", ["", "import onnxruntime", HIDDEN], ids=["installed", "imported", "absent"]
)
def test_a_library_that_imports_onnxruntime_gets_oxfuse(before):
    if before == "import onnxruntime":
        pytest.importorskip("onnxruntime")
    assert output_of(CLIENT.format(before=before)) == "E101\n"


def output_of(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True)


def test_without_onnx_runtime_there_is_what_optimum_imports():
    program = f"""
import importlib.metadata, sys, oxfuse
{HIDDEN}
oxfuse.install()
from onnxruntime import IOBinding, __version__
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(importlib.metadata.version("onnxruntime") == __version__, TypeHelper.__module__)
"""
    assert output_of(program) == "True oxfuse.compat.type_helper\n"


@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_onnx_runtime_s_4_bit_quantizer_keeps_its_native_half(before):
    pytest.importorskip("onnxruntime")
    program = f"""
import numpy as np, oxfuse
{before}
oxfuse.install()
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.capi.onnxruntime_pybind11_state import InferenceSession
from onnxruntime.quantization import matmul_bnb4_quantizer

codes, scales, zeros = np.zeros((1, 1, 8), "u1"), np.zeros(1, "f"), np.zeros(1, "u1")
quantize_matmul_4bits(codes, np.full((16, 1), -16, "f"), scales, zeros, 16, 1, 16, True)
print(scales, InferenceSession is oxfuse.InferenceSession)
"""
    assert output_of(program) == "[2.] True\n"


def test_the_type_helper_converts_the_names_of_types(source):
    session = ox.InferenceSession(source)
    assert TypeHelper.ort_type_to_onnx_type("tensor(bfloat16)") == onnx.TensorProto.BFLOAT16
    assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is np.float64
    assert TypeHelper.torch_type_to_numpy_type("torch.bool") is np.bool_
    assert (
        TypeHelper.get_input_type(session, "i") == TypeHelper.get_output_type(session, "j") == "tensor(int64)"
    )
    assert TypeHelper.get_io_onnx_type_map(session) == {"x": 1, "i": 7, "y": 1, "j": 7, "z": 1}
    with pytest.raises(ValueError, match="seq"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")
