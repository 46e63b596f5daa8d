"""Each operator against ONNX's own node tests, within their tolerances."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import oxfuse as ox
from oxfuse.onnx.operators.registry import OPERATORS

# Node tests that must be refused with an error, since they need what oxfuse lacks.
REFUSED = re.compile(
    r"test_(cast_e8m0_.*_to_FLOAT8E8M0|gemm_linear_.*|gemm_high_rank.*|identity_(sequence|opt))"
)
# ONNX leaves a float outside the integer's range undefined. These expect 0, and rule 11 saturates.
DIFFERENT = re.compile(r"test_cast(like)?_FLOAT(16)?_to_INT[24]")


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [case for case in cases if len(case.model.graph.node) == 1 and "_expanded" not in case.name]


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def run(case, inputs):
    """Axes go in as constants, since they must be known at load."""
    model = onnx.load_model_from_string(case.model.SerializeToString())
    feeds = {}
    for info, data in zip(list(model.graph.input), map(as_array, inputs), strict=True):
        if info.name in ("axes", "axis", "steps"):
            model.graph.input.remove(info)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), info.name))
        else:
            feeds[info.name] = data
    return ox.compile(model, "reference").run(feeds)


def check(case):
    for inputs, outputs in case.data_sets:
        for found, wanted in zip(run(case, inputs), map(as_array, outputs), strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), case.name
            if wanted.dtype.kind in "biuO":
                np.testing.assert_array_equal(found, wanted, case.name)
            else:
                wide = found.astype(np.float64), wanted.astype(np.float64)
                np.testing.assert_allclose(*wide, case.rtol, case.atol, err_msg=case.name)


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_an_operator_passes_its_node_tests(node_tests, operator):
    cases = [case for case in node_tests if case.model.graph.node[0].op_type == operator]
    assert cases
    for case in cases:
        if REFUSED.fullmatch(case.name):
            with pytest.raises(ox.OxfuseError):
                check(case)
        elif DIFFERENT.fullmatch(case.name):
            with pytest.raises(AssertionError, match="Not equal"):
                check(case)
        else:
            check(case)
