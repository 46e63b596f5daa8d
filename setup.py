"""Builds each module of oxfuse/_kernels. OXFUSE_CHECKED=1 turns bounds checks on."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("oxfuse/_kernels")
SIMD = KERNELS / "simd"
CHECKED = os.environ.get("OXFUSE_CHECKED") == "1"

# These come after the user's CFLAGS, so nothing there can contract or reassociate.
FLAGS = ["-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing"]
LEVEL = ["-O1", "-g1"] if CHECKED else ["-O3", "-g0"]
# CFLAGS reach the linker too. There -ffast-math and its kin add start-up code that changes the floating-point
# mode of any process that imports oxfuse. A later flag cancels each, and LEVEL cancels -Ofast.
LINK_FLAGS = [*FLAGS, "-fno-unsafe-math-optimizations", *LEVEL]
# These do the same, and have no opposite that every compiler knows.
for variable in {"CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED"} & os.environ.keys():
    os.environ[variable] = re.sub(r"(?<!\S)-m(daz-ftz|pc\d\d)(?!\S)", "", os.environ[variable])


def extension(source: Path) -> Extension:
    """A Cython module, linked with the C files in the folder of simd/ that has its name."""
    return Extension(
        f"oxfuse._kernels.{source.stem}",
        [str(path) for path in [source, *sorted((SIMD / source.stem).glob("*.c"))]],
        include_dirs=[str(SIMD)],
        define_macros=[("OXFUSE_CHECKED", str(int(CHECKED)))],
        depends=[str(path) for path in [*SIMD.glob("*.h"), *(SIMD / source.stem).glob("*.h")]],
        extra_compile_args=[*FLAGS, *LEVEL, "-pthread", "-fvisibility=hidden"],
        extra_link_args=[*LINK_FLAGS, "-pthread"],
    )


# Cython's processes import this file where they cannot be forked.
if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            [*map(extension, sorted(KERNELS.glob("*.pyx"))), extension(KERNELS / "cython_shared.c")],
            # One copy of the code behind memoryviews, which Cython writes, in place of one in each module.
            shared_utility_qualified_name="oxfuse._kernels.cython_shared",
            build_dir="build/checked" if CHECKED else "build/cython",
            nthreads=os.cpu_count(),
            compiler_directives={
                "language_level": 3,
                "boundscheck": CHECKED,
                "initializedcheck": CHECKED,
                "show_performance_hints": not CHECKED,
                "wraparound": False,
                "cdivision": True,
                "auto_pickle": False,
            },
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
