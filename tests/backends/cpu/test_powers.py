"""The estimate that stands in for rule 8's steps."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.cpu.powers import find_powers
from oxfuse.passes.tuning import tuned
from oxfuse.plan.schedule import schedule


@pytest.mark.parametrize("isa", ox.available_backends()["cpu"].isas)
def test_many_powers_are_those_of_float64_rounded(isa):
    rng = np.random.default_rng(0)
    x = rng.integers(1, 0x7F800000, 1 << 20, dtype=np.uint32).view(np.float32)
    x[::2] = rng.uniform(0.5, 2, x.size // 2)
    # The results cover float32's range, and a little more at both ends.
    y = np.float32(rng.uniform(-155, 130, x.size) / (np.log2(x, dtype=np.float64) + 1e-9))
    narrow = ox.compile(ox.trace(ox.pow, ox.Spec(["n"]), ox.Spec(["n"])), isa=isa)
    wide = ox.jit(lambda x, y: ox.astype(ox.pow(*(ox.astype(each, "float64") for each in (x, y))), "float32"))
    assert ox.digest(narrow.run([x, y])[0]) == ox.digest(wide(x, y))


@pytest.mark.parametrize("shape", [[5, 300], ["a", "b"]])
@pytest.mark.parametrize("function", [lambda x: x**2.4, lambda x: (x + 1) ** -x * 2, lambda x: abs(x) ** x])
def test_a_power_is_found_after_the_passes(function, shape):
    (step,) = schedule(tuned(ox.optimize(ox.trace(function, ox.Spec(shape))).graph)).steps
    assert len(list(find_powers(step.program))) == 1
