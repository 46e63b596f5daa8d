import onnx.parser
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.onnx.operators import rarer  # noqa: F401
from oxfuse.onnx.operators.registry import OPERATORS


def with_functions(body, *functions):
    imports = 'opset_import: ["" : {}, "my" : 1]'
    text = f"<ir_version: 10, {imports.format(20)}> model (float[2] x) => (float y) {{ {body} }}"
    for function in functions:
        overload, _, definition = function.rpartition("|")
        text += f'<domain: "my", overload: "{overload}", {imports.format(12)}> {definition}'
    return onnx.parser.parse_model(text)


def result(model):
    return ox.compile(model).run([[1, -2]])[0].tolist()


SCALE = "Scale <by: float = 2.0> (a) => (b) { k = Constant<value_float: float = @by>()  b = Mul(a, k) }"
TWICE = "Twice <k> (a) => (c) { b = my.Scale<by: float = @k>(a)  c = my.Scale(b) }"


@pytest.mark.parametrize(
    ("body", "wanted"),
    [("my.Scale(x)", [2, -4]), ("my.Twice<k = 5.0>(x)", [10, -20]), ("my.Twice(x)", [4, -8])],
)
def test_attributes_pass_through_nested_calls_or_take_their_defaults(body, wanted):
    assert result(with_functions(f"y = {body}", SCALE, TWICE)) == wanted


def test_an_overload_picks_its_own_body():
    bodies = "F (a) => (b) { b = Neg(a) }", "other|F (a) => (b) { b = Abs(a) }"
    assert result(with_functions("z = my.F:other(x)  y = my.F(z)", *bodies)) == [-1, -2]


def test_an_optional_input_of_a_function_may_be_left_out():
    assert result(with_functions("y = my.F(x)", "F (a, low) => (b) { b = Clip(a, low) }")) == [1, -2]


def test_a_function_has_its_own_opsets():
    with pytest.raises(errors.UnsupportedOperator, match=r"Gelu \(in opset 12\)"):
        ox.load(with_functions("y = my.F(x)", "F (a) => (b) { b = Gelu(a) }"))


def test_recursion_is_refused():
    bodies = "F (a) => (b) { b = my.G(a) }", "G (a) => (b) { b = my.F(a) }"
    with pytest.raises(errors.Cycle, match=r"`my\.F` calls itself"):
        ox.load(with_functions("y = my.F(x)", *bodies))


def test_one_error_lists_what_is_missing_in_functions_and_subgraphs():
    body = """y = If(x) <then_branch = t () => (float a) { a = my.F(x) },
                         else_branch = e () => (float a) { a = Blur(x) }>"""
    with pytest.raises(errors.UnsupportedOperator) as caught:
        ox.load(with_functions(body, "F (a) => (b) { b = Sharpen(a) }"))
    assert caught.value.operators == ("Blur", "Sharpen")


@pytest.mark.parametrize(("name", "wanted"), [("ThresholdedRelu", [0, 0]), ("Clip", [1, -2])])
def test_an_operator_without_a_definition_expands_through_its_schema(monkeypatch, name, wanted):
    monkeypatch.delitem(OPERATORS, name)
    assert result(with_functions(f"y = {name}(x)")) == wanted
