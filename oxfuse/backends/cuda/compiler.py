"""Compiles CUDA C++ with NVRTC, and keeps the results on disk. It needs no GPU."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from oxfuse import _kernels
from oxfuse.errors import BackendError

# Rule 1: nothing is contracted, flushed or approximated.
_OPTIONS = (
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--std=c++17",
    "--device-as-default-execution-space",
    "--minimal",
    # A warp that follows a chain alone needs its loads early, more than it needs to save registers.
    "--ptxas-options=--register-usage-level=10",
    "--disable-warnings",
)
_SHARED_WITH_THE_CPU = ("coefficients.h", "estimates.h", "functions.h", "sides.c")
# Those files include these, whose place hardware.cuh takes.
_STANDARD_HEADERS = ("stddef.h", "stdint.h", "string.h")
_KERNEL_CACHE_SIZE = 4096


@cache
def _headers() -> dict[bytes, bytes]:
    functions = Path(_kernels.__file__).parent / "simd" / "functions"
    paths = sorted(Path(__file__).parent.glob("templates/*.cuh"))
    paths += [functions / name for name in _SHARED_WITH_THE_CPU]
    headers = {path.name.encode(): path.read_bytes() for path in paths}
    return headers | {name.encode(): b"\n" for name in _STANDARD_HEADERS}


@cache
def toolchain() -> bytes:
    """All that a binary depends on, beside its own text and the architecture."""
    return hashlib.sha256(repr((_call(nvrtc.nvrtcVersion), _OPTIONS, _headers())).encode()).digest()


def _folder() -> Path:
    if chosen := os.environ.get("OXFUSE_CUDA_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "oxfuse", "cuda")  # noqa: PTH111


def binary(text: str, arch: int) -> bytes:
    """The machine code of a kernel. A cache that is damaged or cannot be written only costs time."""
    path = _folder() / hashlib.sha256(toolchain() + f"{arch}\n{text}".encode()).hexdigest()
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = _compile(text, arch)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
        _drop_the_oldest(path.parent)
    return code


def _drop_the_oldest(folder: Path) -> None:
    """The folder may be the user's own, so only files named like a digest count."""
    kernels = list(folder.glob("[0-9a-f]" * 64))
    if len(kernels) > _KERNEL_CACHE_SIZE:
        for path in sorted(kernels, key=os.path.getmtime)[: -_KERNEL_CACHE_SIZE * 3 // 4]:
            path.unlink(missing_ok=True)


def _compile(text: str, arch: int) -> bytes:
    names, contents = list(_headers()), list(_headers().values())
    (program,) = _call(nvrtc.nvrtcCreateProgram, text.encode(), b"kernel.cu", len(names), contents, names)
    try:
        options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture=sm_{arch}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            raise BackendError(f"NVRTC failed with {status.name}: {log[:-1].decode(errors='replace')}")
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(get_size: Any, get: Any, program: Any) -> bytes:
    result = bytearray(*_call(get_size, program))
    _call(get, program, result)
    return bytes(result)


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise BackendError(f"NVRTC failed in {function.__name__}: {status.name}")
    return results
