"""What a session says about its model, spelled as ONNX Runtime spells it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from oxfuse.graph.boxes import BoxSpec
from oxfuse.graph.spec import Spec
from oxfuse.onnx.element_types import type_code, type_name
from oxfuse.onnx.messages import ModelProto, TypeProto, ValueInfoProto

# ONNX's names for types, where they are not NumPy's without the underscore.
_SPELLINGS = {"float32": "float", "float64": "double", "object": "string", "float8_e8m0fnu": "float8e8m0"}
_SPELLINGS |= {"float4_e2m1fn": "float4e2m1", "float6_e2m3fn": "float6e2m3", "float6_e3m2fn": "float6e3m2"}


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


def metadata(model: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.has("model_version") else 2**63 - 1,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def describe_input(info: ValueInfoProto) -> NodeArg:
    return NodeArg(info.name, _type_name(info.type), _declared_shape(info.type))


def describe_output(info: ValueInfoProto, inferred: Spec, names: Collection[object]) -> NodeArg:
    """The declaration, corrected by what oxfuse knows. `names` are those of the inputs' dimensions."""
    if isinstance(inferred, BoxSpec) or info.type.kind not in (None, "tensor_type"):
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
    name = type_name(code)
    return _SPELLINGS.get(name) or name.replace("_", "")


def _type_name(proto: TypeProto) -> str:
    match proto.kind:
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element_name(proto.map_type.key_type)},{_type_name(proto.map_type.value_type)})"
    return tensor_type(proto.tensor_type.elem_type)


def _declared_shape(proto: TypeProto) -> tuple[int | str | None, ...]:
    if proto.has("optional_type"):
        return _declared_shape(proto.optional_type.elem_type)
    return tuple(
        (dim.dim_param or None) if dim.size is None else dim.size for dim in proto.tensor_type.shape.dim
    )
