"""Asks for more than a cap on the address space allows, and prints what became of each request."""

import resource
import sys
from pathlib import Path

import numpy as np

import oxfuse as ox

backend, large_file = sys.argv[1:]
outer = ox.compile(ox.trace(lambda x: x[:, None] * x, ox.Spec(["n"])), backend)
inner = ox.compile(ox.trace(lambda x: (x[:, None] * x) @ x, ox.Spec(["n"])), backend)
found = ox.compile(ox.trace(lambda x: ox.nonzero(x[:, None] * x)[0], ox.Spec(["n"])), backend)
square = ox.compile(ox.trace(lambda x: ox.sum(x * x, axis=0), ox.Spec(["n", "n"])), backend)
long = np.ones(2**15, np.float32)
wide = np.broadcast_to(long, (2**15, 2**15))
weights = np.ones((2**13, 2**12), np.float32)
heavy = ox.trace(lambda x: x @ ox.exp(ox.asarray(weights)), ox.Spec([1, 2**13]))
large_bytes = Path(large_file).read_bytes()
ox.InferenceSession(large_bytes)

in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 24 * 2**20, resource.RLIM_INFINITY))

requests = {
    "output": lambda: outer.run([long]),
    "intermediate": lambda: inner.run([long]),
    "segments": lambda: found.run([long]),
    "strided feed": lambda: square.run([wide]),
    "swapped feed": lambda: square.run([np.broadcast_to(long.astype(">f4"), wide.shape)]),
    "compile": lambda: ox.compile(heavy, backend).run([long[None, : 2**13]]),
    "trace": lambda: ox.trace(lambda x: x @ weights, ox.Spec([1, 2**13])),
    "file": lambda: ox.compile(large_file, backend),
    "session": lambda: ox.InferenceSession(large_bytes),
    "lazy": lambda: ox.realize(ox.tensor(long)[:, None] * long, backend=backend),
}
for name, request in requests.items():
    try:
        request()
    except ox.errors.OutOfMemory:
        continue
    print(f"{name} did not fail")
print(inner.run([[1, 2]])[0])
