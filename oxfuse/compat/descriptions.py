"""What a session says about its model, spelled as ONNX Runtime spells it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oxfuse.graph.boxes import BoxSpec
from oxfuse.graph.spec import Spec
from oxfuse.onnx.element_types import type_code

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A dimension is a size, a name, or None where it has neither."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since callers fill in the batch size."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape!r})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.HasField("model_version") else 2**63 - 1,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def describe_input(info: onnx.ValueInfoProto) -> NodeArg:
    return NodeArg(info.name, _type_name(info.type), _declared_shape(info.type))


def describe_output(info: onnx.ValueInfoProto, inferred: Spec, names: Collection[object]) -> NodeArg:
    """The declaration, corrected by what oxfuse knows. `names` are those of the inputs' dimensions."""
    if isinstance(inferred, BoxSpec) or info.type.WhichOneof("value") not in (None, "tensor_type"):
        return describe_input(info)
    declared: Sequence[int | str | None] = _declared_shape(info.type)
    if len(declared) != len(inferred.shape):
        declared = [None] * len(inferred.shape)
    shape: list[Any] = [
        found if isinstance(found, int) or (hint is None and found in names) else hint
        for hint, found in zip(declared, inferred.shape)
    ]
    return NodeArg(info.name, tensor_type(type_code(inferred.dtype)), tuple(shape))


def tensor_type(code: int) -> str:
    return f"tensor({_element_name(code)})"


def _element_name(code: int) -> str:
    import onnx

    return str(onnx.TensorProto.DataType.Name(code)).lower()


def _type_name(proto: onnx.TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element_name(proto.map_type.key_type)},{_type_name(proto.map_type.value_type)})"
    return tensor_type(proto.tensor_type.elem_type)


def _declared_shape(proto: onnx.TypeProto) -> tuple[int | str | None, ...]:
    if proto.HasField("optional_type"):
        return _declared_shape(proto.optional_type.elem_type)
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in proto.tensor_type.shape.dim
    )
