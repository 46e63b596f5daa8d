"""Compiles oxfuse's source while the thread rounds upwards, and prints a digest of float64 functions."""

import sys
import tempfile

import numpy as np

import oxfuse as ox
from oxfuse._kernels import processor

x = np.arange(1, 256) / 256
with tempfile.TemporaryDirectory() as sys.pycache_prefix:
    processor.restore_mode(int(sys.argv[1]))
    import oxfuse.nn

    print(ox.digest(ox.jit(lambda x: ox.log(x) + ox.sin(x) + oxfuse.nn.gelu(x))(x)))
