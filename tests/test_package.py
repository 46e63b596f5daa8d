import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oxfuse as ox

ROOT = Path(__file__).parent.parent
BUILD_AND_RUN = """
import sys
import oxfuse as ox

b = ox.GraphBuilder()
y = b.node("y", "Cast", [b.node("s", "Softmax", [b.input("x", [2])])], to=11)
ox.compile(b.finish([y])).run([[1, 2]])
print(*sys.modules)
"""
# Cython's shared module gets the same flags, and takes seconds to compile.
BUILD_ONE_MODULE = """
import runpy, sys, setuptools

setup = setuptools.setup
setuptools.setup = lambda ext_modules, **rest: setup(
    ext_modules=[each for each in ext_modules if each.name.endswith(".empty")], **rest
)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_importing_building_and_running_load_neither_onnx_nor_the_test_tools():
    modules = subprocess.check_output([sys.executable, "-c", BUILD_AND_RUN], text=True).split()
    assert "oxfuse.frontend.builder" in modules
    assert not {"onnx", "google.protobuf", "pytest", "hypothesis"} & set(modules)


@pytest.mark.parametrize(
    "program",
    [
        "import oxfuse as ox; ox.compile('model.onnx').run([[1, 2]])",
        "import oxfuse as ox; ox.InferenceSession('model.onnx').run(None, {'x': [1, 2]})",
        "from oxfuse.cli import command; command(['run', 'model.onnx', '--random'], standalone_mode=False)",
    ],
    ids=["compile", "session", "command"],
)
def test_running_a_plain_model_imports_nothing_slow_that_it_does_not_need(program, parse, tmp_path):
    model = parse("(float[2] x) => (float[2] y) {y = Softmax(x)}")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    code = f"{program}; import sys; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split())
    assert "oxfuse.backends.cpu" in modules
    assert not {"ml_dtypes", "onnx", "google.protobuf", "re2", "mpmath", "concurrent.futures"} & modules
    assert not {"oxfuse._public", "oxfuse.onnx.operators.rarer"} & modules


@pytest.mark.parametrize(
    "expression",
    [
        "ox.bfloat16",
        "ox.tensor([1.0]).astype('bfloat16').numpy().dtype",
        "ox.compile('model.onnx').run([[1]])[0].dtype",
    ],
)
def test_a_narrow_type_is_found_in_a_process_that_has_not_met_one(expression, parse, tmp_path):
    model = parse("(float[1] x) => (bfloat16[1] y) {y = Cast<to = 16>(x)}")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    code = f"import oxfuse as ox; print({expression})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "bfloat16\n"


def test_the_rarer_families_change_no_operator_that_the_common_ones_serve():
    from oxfuse.onnx.operators import COMMON, rarer, registry

    for name, since in COMMON.items():
        later = [each for opset, each in registry.OPERATORS[name].items() if opset >= since]
        assert not {each.function.__module__.rpartition(".")[2] for each in later} & vars(rarer).keys(), name


def test_no_submodule_can_hide_a_public_function():
    submodules = {module.name for module in pkgutil.iter_modules(ox.__path__)}
    assert submodules & set(ox.__all__) == {"errors", "nn"}


def test_an_unbuilt_checkout_says_how_to_build_it(tmp_path):
    (tmp_path / "oxfuse/_kernels").mkdir(parents=True)
    for name in "__init__.py", "_kernels/__init__.py":
        shutil.copy(ROOT / "oxfuse" / name, tmp_path / "oxfuse" / name)
    done = subprocess.run(
        [sys.executable, "-Sc", "import oxfuse"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "`pip install -e .`" in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_no_flag_of_the_users_makes_an_import_flush_subnormals(tmp_path):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    (tmp_path / "oxfuse/_kernels").mkdir(parents=True)
    (tmp_path / "oxfuse/_kernels/empty.pyx").touch()
    flags = "-Ofast -ffast-math -funsafe-math-optimizations -mdaz-ftz"
    build = [sys.executable, "-c", BUILD_ONE_MODULE, ROOT / "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(build, cwd=tmp_path, env=os.environ | {"CFLAGS": flags, "LDFLAGS": flags}, check=True)
    code = "import empty; print((float('1e-308') / 4).hex())"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "oxfuse/_kernels", text=True
    )
    assert printed.strip() == (1e-308 / 4).hex()
