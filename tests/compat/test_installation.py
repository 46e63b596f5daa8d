import subprocess
import sys

import pytest

CLIENT = """
import importlib.metadata, importlib.util, sys
import oxfuse

assert "onnxruntime" not in sys.modules
{before}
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
try:
    ort.InferenceSession("absent.onnx")
except NoSuchFile as error:
    print(error.code)
"""


@pytest.mark.parametrize(
    "before",
    [
        "",
        "import onnxruntime",
        "import oxfuse.compat, oxfuse.onnx.files; sys.path = [p for p in sys.path if '-packages' not in p]",
    ],
    ids=["installed", "imported", "absent"],
)
def test_a_library_that_imports_onnxruntime_gets_oxfuse(before):
    if before == "import onnxruntime":
        pytest.importorskip("onnxruntime")
    assert (
        subprocess.check_output([sys.executable, "-c", CLIENT.format(before=before)], text=True) == "E101\n"
    )
