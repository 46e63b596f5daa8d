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


def test_importing_building_and_running_load_neither_onnx_nor_the_test_tools():
    modules = subprocess.check_output([sys.executable, "-c", BUILD_AND_RUN], text=True).split()
    assert "oxfuse.frontend.builder" in modules
    assert not {"onnx", "google.protobuf", "pytest", "hypothesis"} & set(modules)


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


def test_no_flag_of_the_users_makes_an_import_flush_subnormals(tmp_path):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    (tmp_path / "oxfuse/_kernels").mkdir(parents=True)
    (tmp_path / "oxfuse/_kernels/empty.pyx").touch()
    flags = "-Ofast -ffast-math -funsafe-math-optimizations -mdaz-ftz"
    build = [sys.executable, ROOT / "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(build, cwd=tmp_path, env=os.environ | {"CFLAGS": flags, "LDFLAGS": flags}, check=True)
    code = "import empty; print((float('1e-308') / 4).hex())"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "oxfuse/_kernels", text=True
    )
    assert printed.strip() == (1e-308 / 4).hex()
