"""Every node test of the installed onnx: within its tolerance on `cpu`, with the bits of `reference`."""

import copy
import platform
import re
import sys
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import oxfuse as ox
from oxfuse.onnx import backend
from oxfuse.onnx.operators import rarer  # noqa: F401
from oxfuse.onnx.operators.registry import OPERATORS

# The tests that must fail, the way in which they fail, and why.
EXCEPTIONS = [
    (r"image_decoder_.*", ox.errors.UnsupportedOperator, "ImageDecoder needs image codecs"),
    (
        r"logsoftmax_small_log_probability_.*_expanded(_ver18)?",
        AssertionError,
        "the expanded graph rounds 1 + tiny to 1 before its logarithm, and the test expects the tiny part",
    ),
    (
        r"attention_4d_causal_fp16_expanded",
        AssertionError,
        "the tolerance is about one float16 step, and two elements differ by two",
    ),
    (
        r"dft_inverse(_opset19)?",
        AssertionError,
        "where the result is 0, these expect rounding noise that is larger than their tolerance",
    ),
    (
        r"bernoulli.*|training_dropout(_default)?(_mask)?",
        AssertionError,
        "these expect the numbers of NumPy's generator, and rule 12 fixes another",
    ),
]
LEAST_SHARE_PASSING = 0.96
# Here each case must have its line in digests.txt. Elsewhere some are new, or have other inputs.
PINNED_WITH = ("1.24.0", "linux", "x86_64")
# The inputs of these come from the processor's `exp` and from `np.empty`.
UNSTEADY = {"test_log", "test_groupedmatmul_transB_empty_2_0"}

with warnings.catch_warnings(action="ignore"):
    CASES = collect_testcases(None)


def expected_failures(case):
    return [
        pytest.mark.xfail(reason=reason, raises=error, strict=True)
        for pattern, error, reason in EXCEPTIONS
        if re.fullmatch(pattern, case.name.removeprefix("test_"))
    ]


SINGLE_NODES = [case for case in CASES if len(case.model.graph.node) == 1 and not expected_failures(case)]
LAST_OF_EACH_OPERATOR = {case.model.graph.node[0].op_type: case for case in SINGLE_NODES}


def must_be_pinned(case):
    return (onnx.__version__, sys.platform, platform.machine()) == PINNED_WITH and case.name not in UNSTEADY


def assert_close(found, wanted, case):
    if wanted is None:
        assert found is None
    elif isinstance(wanted, list):
        assert isinstance(found, list)
        for one, other in zip(found, wanted, strict=True):
            assert_close(one, other, case)
    else:
        array = onnx.numpy_helper.to_array(wanted) if isinstance(wanted, onnx.TensorProto) else wanted
        array = np.asarray(array, object if array.dtype.kind == "U" else None)
        Runner.assert_similar_outputs([array], [found], case.rtol, case.atol)
        if array.dtype.kind in "iu":
            np.testing.assert_array_equal(found, array)


def digests(value):
    if isinstance(value, list | tuple):
        return [digests(item) for item in value]
    return None if value is None else ox.digest(value)


@pytest.mark.parametrize("case", [pytest.param(c, id=c.name, marks=expected_failures(c)) for c in CASES])
def test_a_node_test_passes_with_the_same_bits_on_both_backends(case, pins):
    graph = ox.load(case.model)
    cpu = backend.prepare(graph, strict=True)
    reference = backend.prepare(graph, backend="reference", optimize=False)
    for inputs, outputs in case.data_sets:
        found = cpu.run(inputs)
        if digests(found) != digests(reference.run(inputs)):
            pytest.fail("the backends differ")  # Not an AssertionError, so no exception excuses it.
        if len(case.model.graph.node) == 1:
            pins.check(case.model, inputs, found, required=must_be_pinned(case))
        assert_close(list(found), list(outputs), case)


def test_the_exceptions_are_few():
    passing = [case for case in CASES if not expected_failures(case)]
    assert len(passing) >= LEAST_SHARE_PASSING * len(CASES) > 0


def test_every_operator_has_pinned_bits(pins):
    """Those on sequences and optionals only move values."""
    computing = {
        op for op, versions in OPERATORS.items() if not any(each.boxes for each in versions.values())
    }
    assert computing - {op for op, _ in pins.digests} == set()


def test_most_of_the_installed_cases_are_pinned(pins):
    """The others came with another release of onnx, or have inputs from the platform's math library."""
    keys = [pins.key(case.model, case.data_sets[0][0]) for case in SINGLE_NODES]
    assert sum(key in pins.digests for key in keys) > len(keys) / 2


@pytest.mark.parametrize("case", LAST_OF_EACH_OPERATOR.values(), ids=LAST_OF_EACH_OPERATOR)
def test_an_operator_keeps_its_bits_when_every_size_is_unknown(case):
    model, inputs = copy.deepcopy(case.model), case.data_sets[0][0]
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim if info.type.HasField("tensor_type") else ():
            dim.Clear()
    assert digests(backend.run_model(model, inputs)) == digests(backend.run_model(case.model, inputs))
