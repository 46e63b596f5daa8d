"""Each line of `cases/*.txt` is a small call. It agrees with PyTorch, forwards and backwards, and is pinned.

A call gets its tensors from `Inputs`. A comment after it may say `random`, so that only its types and shapes
are compared with PyTorch's, or `compiled`, so that a compiled graph must give the same bits. With `2.13`,
an earlier PyTorch lacks the operator or has another formula for its gradient.
"""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from functorch.compile import aot_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import oxfuse as ox
from oxfuse.torch import eager, exact
from oxfuse.torch.aten.table import DECOMPOSITIONS, RULES, entry, names_of, rule_for
from oxfuse.torch.compiler import aot_settings
from oxfuse.torch.dispatch import _functional, has_rule, is_native
from oxfuse.torch.overrides import device_independent
from oxfuse.torch.tensors import on_host

HERE = Path(__file__).parent
LINES = [line for path in sorted(HERE.glob("cases/*.txt")) for line in path.read_text().splitlines()]
CASES = [line for line in LINES if line and not line.startswith("#")]
SINCE_2_13 = pytest.mark.skipif(torch.__version__ < "2.13", reason="it needs PyTorch 2.13")
EACH_CASE = pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[SINCE_2_13] * ("2.13" in case.partition("#")[2])) for case in CASES]
)
NAMES = {"torch": torch, "F": torch.nn.functional, "aten": torch.ops.aten, "inf": math.inf, "nan": math.nan}
TOLERANCES = {torch.float64: 1e-11, torch.complex128: 1e-11, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Inputs:
    """The same tensors on every machine. Those of floats need gradients, unless `grad=False`."""

    def __init__(self):
        self._state, self.made = np.random.RandomState(0), []

    def t(self, values, dtype=None, grad=True):
        """These elements."""
        x = torch.tensor(values, dtype=dtype)
        self.made.append(x.requires_grad_(grad and (x.is_floating_point() or x.is_complex())))
        return x

    def f(self, *shape, low=-2, high=2, dtype=torch.float32, grad=True):
        """Floats."""
        return self.t(self._state.random_sample(shape) * (high - low) + low, dtype, grad)

    def u(self, *shape, **options):
        """Floats inside the unit interval."""
        return self.f(*shape, low=0.05, high=0.95, **options)

    def c(self, *shape):
        """Complex numbers."""
        return self.t((self._state.random_sample((*shape, 2)) - 0.5).view(complex)[..., 0], torch.complex64)

    def i(self, count, *shape):
        """Integers below `count`."""
        return self.t(self._state.randint(count, size=shape, dtype=np.int64))

    def b(self, *shape):
        """Booleans."""
        return self.t(self._state.random_sample(shape) < 0.5)


def evaluated(case, maker):
    return tree_leaves(eval(case, NAMES | {name: maker(name) for name in "tfucib"}))


def with_gradients(results, inputs):
    """Of a fixed mixture of the results."""
    inputs, outputs = ([x for x in each if getattr(x, "requires_grad", False)] for each in (inputs, results))
    mixtures = [
        torch.tensor((np.arange(y.numel()) % 7 - 2.5) / 4, dtype=y.dtype).view(y.shape) for y in outputs
    ]
    gradients = torch.autograd.grad(outputs, inputs, mixtures, allow_unused=True) if outputs else ()
    return [torch.as_tensor(x).detach() for x in (*results, *gradients) if x is not None]


def outcome(case):
    inputs = Inputs()
    torch.manual_seed(0)
    return with_gradients(evaluated(case, partial(getattr, inputs)), inputs.made)


def compiled_outcome(case):
    def call(*tensors):
        given = iter(tensors)
        return evaluated(case, lambda _: lambda *args, **kwargs: next(given))

    inputs = Inputs()
    evaluated(case, partial(getattr, inputs))
    torch.manual_seed(0)
    return with_gradients(aot_function(call, **aot_settings({}))(*inputs.made), inputs.made)


@pytest.fixture(scope="module")
def digests(pinned_digests):
    return pinned_digests(HERE / "digests.txt")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")
@EACH_CASE
def test_a_call_agrees_with_pytorch_and_keeps_its_bits(case, digests):
    call, _, remark = map(str.strip, case.partition("#"))
    with exact():
        found = outcome(call)
        again = compiled_outcome(call) if "compiled" in remark else found
    torch.testing.assert_close(again, found, rtol=0, atol=0, equal_nan=True)
    for ours, theirs in zip(found, outcome(call), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if "random" not in remark:
            tolerance = TOLERANCES.get(ours.dtype, 2e-5) * (ours.is_floating_point() or ours.is_complex())
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    name = re.search(r"(\w\w+)(\.\w+)?\(", re.sub(r"\b(torch|aten|special|linalg|fft)\.", "", call))
    digests.check(digests.key(name[1] if name else "operators", call), list(map(on_host, found)))


@pytest.mark.parametrize("case", [x for x in CASES if re.search(r"embedding_bag|logsigmoid|_norm\b|det", x)])
def test_pytorchs_own_gradient_can_read_what_a_rule_saved(case):
    inputs = Inputs()
    with exact():
        results = evaluated(case, partial(getattr, inputs))
    for ours, theirs in zip(with_gradients(results, inputs.made), outcome(case), strict=True):
        tolerance = TOLERANCES.get(ours.dtype, 2e-5)
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")
@EACH_CASE
def test_a_call_on_cuda_tensors_has_the_bits_of_the_cpu(case):
    call, _, remark = map(str.strip, case.partition("#"))
    with exact():
        expected = [(y.dtype, y.shape, ox.digest(y)) for y in outcome(call)]
        for run in [outcome, compiled_outcome] if "compiled" in remark else [outcome]:
            with torch.device("cuda"):
                found = run(call)
            assert [(y.dtype, y.shape, ox.digest(y)) for y in found] == expected
            assert all(y.is_cuda for y in found)


class Noting(TorchDispatchMode):
    """Lets PyTorch compute, and notes the operators that would come to the table."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.add(_functional(operator) or operator)
        if not (operator._schema.is_mutable or rule_for(operator)) and entry(DECOMPOSITIONS, operator):
            with self:
                return entry(DECOMPOSITIONS, operator)(*args, **(kwargs or {}))
        if operator.namespace == "oxfuse":
            return eager.run(operator, args, kwargs or {}, ())
        return operator(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def reached():
    with device_independent(), Noting() as mode:
        for case in CASES:
            outcome(case)
    return mode.operators


@SINCE_2_13
@pytest.mark.filterwarnings("ignore")
def test_every_decomposition_has_a_pinned_case(reached):
    names = {name for operator in reached for name in names_of(operator)}
    functions = {function for name, function in DECOMPOSITIONS.items() if name in names}
    assert [name for name, function in DECOMPOSITIONS.items() if function not in functions] == []


@SINCE_2_13
@pytest.mark.filterwarnings("ignore")
def test_every_rule_that_computes_has_a_pinned_case(reached):
    functions = {found.function for found in map(rule_for, reached) if found}
    missing = [name for name, found in RULES.items() if not (found.native or found.function in functions)]
    # PyTorch has products with a wider result only on a GPU, so no case can compare them.
    missing = [name for name in missing if not name.endswith("mm.dtype")]
    # Another library defines this one, and the next test holds it to a pinned one.
    missing.remove("transformers.grouped_mm_fallback_backward")
    assert not missing, f"no case reaches {' '.join(missing)}"


def test_the_grouped_products_of_transformers_have_the_bits_of_pytorchs_operator():
    library, operands = torch.library.Library("transformers", "FRAGMENT"), "Tensor a, Tensor b, Tensor ends"
    library.define(f"grouped_mm_fallback({operands}) -> Tensor")
    library.define(f"grouped_mm_fallback_backward({operands}, Tensor g) -> (Tensor, Tensor)")
    library.impl("grouped_mm_fallback", lambda a, b, ends: a @ b[0], "Meta")
    library.impl("grouped_mm_fallback_backward", lambda a, b, ends, g: (a.clone(), b.clone()), "Meta")
    a, b, g, ends = torch.randn(8, 4), torch.randn(3, 4, 8), torch.randn(8, 8), torch.tensor([3, 3, 8]).int()
    with exact():
        theirs = torch.ops.transformers
        found = theirs.grouped_mm_fallback(a, b, ends), *theirs.grouped_mm_fallback_backward(a, b, ends, g)
        y = torch.nn.functional.grouped_mm(a.requires_grad_(), b.requires_grad_(), offs=ends)
        assert all(map(torch.equal, found, (y, *torch.autograd.grad(y, (a, b), g))))


def test_every_operator_of_core_aten_has_a_rule():
    names = [name.partition("::") for name in torch._C._dispatch_get_all_op_names()]
    parts = [name.partition(".") for namespace, _, name in names if namespace == "aten"]
    operators = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in parts]
    core = [operator for operator in operators if torch.Tag.core in operator.tags]
    assert len(core) > 150
    assert [operator for operator in core if not has_rule(operator)] == []
    # A compiled graph changes no operand, and takes no size or number from elements.
    eager_only = {
        names_of(operator)[1] for operator in core if is_native(operator) and not rule_for(operator)
    }
    sizes = {"sym_size", "sym_stride", "sym_numel", "sym_storage_offset"}
    assert eager_only - sizes == {"nonzero", "_local_scalar_dense", "resize_"}
