import pkgutil
import subprocess
import sys

import oxfuse as ox

BUILD_AND_RUN = """
import sys
import oxfuse as ox

b = ox.GraphBuilder()
y = b.node("y", "Cast", [b.node("s", "Softmax", [b.input("x", [2])])], to=11)
ox.compile(b.finish([y])).run([[1, 2]])
print(*sys.modules)
"""


def test_importing_building_and_running_load_neither_onnx_nor_the_test_tools():
    modules = subprocess.check_output([sys.executable, "-c", BUILD_AND_RUN], text=True).split()
    assert "oxfuse.frontend.builder" in modules
    assert not {"onnx", "google.protobuf", "pytest", "hypothesis"} & set(modules)


def test_no_submodule_can_hide_a_public_function():
    submodules = {module.name for module in pkgutil.iter_modules(ox.__path__)}
    assert submodules & set(ox.__all__) == {"errors", "nn"}
