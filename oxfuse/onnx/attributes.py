"""Attributes that a file may hold, and that no operator's function takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.onnx.operators.questions import require_tensors
from oxfuse.onnx.operators.registry import Operator
from oxfuse.ops.array import Array

# The schemas of these allow any attribute.
_UNCHECKED = {"LayerNormalization", "SimplifiedLayerNormalization", "Affine", "Crop", "DynamicSlice"}
_UNCHECKED |= {"ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"}
# Before opset 7, these say with `broadcast` and `axis` how their last operand lines up with the first.
_LEGACY_BROADCAST = {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"}


def is_ignored(name: str, operator: Operator, attribute: str) -> bool:
    """Whether an attribute has no bearing on the results of the operator with this full name."""
    if name in _UNCHECKED:
        return operator.definition.parameter_of(attribute) is None
    if "." not in name and attribute == "consumed_inputs":  # A hint for working in place.
        return operator.opset < 6
    if attribute == "broadcast" and name in {*_LEGACY_BROADCAST, "Gemm"}:
        return operator.opset < 7
    return attribute.startswith("__")  # ONNX leaves these names to tools, for their own notes.


def without_legacy_axis(
    name: str, opset: int, inputs: Sequence[Array | None], attributes: Mapping[str, Any]
) -> tuple[Sequence[Array | None], Mapping[str, Any]]:
    """The inputs and attributes with which NumPy's broadcasting does what an old `axis` asks for."""
    if name not in _LEGACY_BROADCAST or opset >= 7 or "axis" not in attributes:
        return inputs, attributes
    require_tensors(*inputs)
    axis = attributes["axis"]
    match inputs:
        case [Array() as a, Array() as b]:
            if not isinstance(axis, int) or not -a.ndim <= axis <= a.ndim:
                raise InvalidAttribute(f"`axis` is {axis!r}, and the first operand has {a.ndim} axes")
            after = (a.ndim - axis if axis >= 0 else -axis) - b.ndim
            inputs = [a, ops.reshape(b, (*b.shape, *[1] * after))]
    return inputs, {key: value for key, value in attributes.items() if key != "axis"}
