"""A rival that does nothing but fused multiply-adds, to measure one core's peak beside the others."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

_STEPS = 200_000


def peak_rival() -> tuple[Callable[[], object], float]:
    """The call, and the floating-point operations in it."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder) / "peak.so", Path(__file__).with_name("fma_peak.c")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(str(library)).multiply_adds
    function.argtypes, function.restype = [ctypes.c_long], ctypes.c_double
    return lambda: function(_STEPS), function(_STEPS)
