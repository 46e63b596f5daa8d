import platform

import numpy as np
import pytest

from oxfuse._kernels import processor
from oxfuse.numerics import arithmetic, casts, functions, matmul, reductions
from oxfuse.numerics.digests import digest

# The bits of the control register that flush subnormals and round towards zero.
X86, ARM = 0x8040 | 0x6000, (1 << 24) | (3 << 22)
CARELESS = {"x86_64": X86, "AMD64": X86, "aarch64": ARM, "arm64": ARM}


@pytest.mark.skipif(platform.machine() not in CARELESS, reason="unknown control register")
def test_the_callers_mode_changes_no_bit_and_comes_back(rng):
    x = rng.standard_normal((4, 9)).astype(np.float32)
    x[2:] *= np.float32(1e-40)

    def results():
        return [
            digest(arithmetic.fma(x, x, x)),
            digest(arithmetic.maximum(x, x[::-1, ::-1])),
            digest(casts.cast(x, np.float64)),
            digest(functions.evaluate("erf", x)),
            digest(matmul.matmul(x, x.T)),
            digest(reductions.reduce_mean(x, (1,))),
            digest(reductions.argmax(x, 1)),
        ]

    expected = results()
    original = processor.enter_ieee_mode()
    try:
        processor.restore_mode(original | CARELESS[platform.machine()])
        actual = results()
        still_flushing = not (x[2:] + x[2:]).view(np.uint32).any(where=x[2:].view(np.int32) > 0)
    finally:
        processor.restore_mode(original)
    assert actual == expected
    assert still_flushing
