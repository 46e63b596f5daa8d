"""The attributes that ONNX Runtime's schemas allow."""

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.onnx.attributes import is_ignored, without_legacy_axis
from oxfuse.onnx.operators import rarer  # noqa: F401
from oxfuse.onnx.operators.registry import OPERATORS, find_operator


@pytest.fixture(scope="module")
def schemas():
    """Each installed schema of an operator that we have, with our operator of that opset."""
    state = pytest.importorskip("onnxruntime.capi._pybind_state")
    named = [(f"{each.domain}.{each.name}".lstrip("."), each) for each in state.get_all_operator_schema()]
    found = [
        (name, schema, find_operator(name, schema.since_version))
        for name, schema in named
        if name in OPERATORS and min(OPERATORS[name]) <= schema.since_version
    ]
    assert len(found) > len(OPERATORS)
    return found


def test_every_attribute_of_the_installed_schemas_is_known(schemas):
    unknown = []
    for name, schema, operator in schemas:
        _, attributes = without_legacy_axis(name, operator.opset, [], schema.attributes)
        for key in attributes:
            if not is_ignored(name, operator, key) and operator.definition.parameter_of(key) is None:
                unknown.append((name, operator.opset, key))
    assert unknown == []


def test_every_input_of_the_installed_schemas_is_known(schemas):
    short = {
        (name, operator.opset)
        for name, schema, operator in schemas
        if len(schema.inputs) > len(operator.definition.inputs) and not operator.definition.variadic
    }
    assert short == {("Tile", 1)}  # ONNX Runtime has no kernel for it either.


def test_our_defaults_are_those_of_the_installed_schemas(schemas):
    """An empty default leaves the choice to the function, as it must where opsets differ."""
    differing = []
    for name, schema, operator in schemas:
        for key, attribute in schema.attributes.items():
            proto = onnx.AttributeProto.FromString(attribute._default_value)
            parameter = operator.definition.parameters.get(operator.definition.parameter_of(key))
            if proto.type and parameter is not None and parameter.default not in (None, ()):
                ours = onnx.helper.make_attribute(key, parameter.default)
                values = [onnx.helper.get_attribute_value(each) for each in (proto, ours)]
                if values[0] != values[1] and values != [b"bilinear", b"linear"]:  # Two names of one mode.
                    differing.append((name, operator.opset, key, *values))
    assert differing == []


@pytest.mark.parametrize(
    ("node", "opset", "expected"),
    [
        ("Add<broadcast = 1, axis = 0>(x, b)", 6, [[11, 12], [23, 24]]),
        ("Add<broadcast = 1, axis = 1>(x, b)", 6, [[11, 22], [13, 24]]),
        ("Mul<broadcast = 1, consumed_inputs = [0, 0]>(x, b)", 1, [[10, 40], [30, 80]]),
        ("Gemm<broadcast = 1>(x, x, b)", 6, [[17, 30], [25, 42]]),
        ('Neg<__note = "from a tool">(x)', 20, [[-1, -2], [-3, -4]]),
        ("LayerNormalization<epsilon = 0.0, fused = 1>(x, b)", 17, [[-10, 20], [-10, 20]]),
    ],
)
def test_old_and_unchecked_attributes_load(parse, node, opset, expected):
    model = parse(f"(float[2, 2] x) => (float y) <float[2] b = {{10, 20}}> {{ y = {node} }}", opset)
    assert ox.compile(model, "reference").run([np.float32([[1, 2], [3, 4]])])[0].tolist() == expected


@pytest.mark.parametrize("attribute", ["broadcast = 1", "axis = 0", "consumed_inputs = [0]"])
def test_an_old_attribute_is_refused_in_a_new_opset(parse, attribute):
    with pytest.raises(errors.UnexpectedAttribute):
        ox.load(parse(f"(float[2] x) => (float y) {{ y = Add<{attribute}>(x, x) }}", 7))
