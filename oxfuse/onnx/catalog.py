"""What each node of a model stands for: an operator of ours, or a function to expand."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeAlias

import onnx
from onnx import defs, helper

from oxfuse.errors import Cycle, InvalidModel, UnsupportedOperator
from oxfuse.graph.limits import Limits, check_nesting, check_nodes
from oxfuse.graph.model import Origin
from oxfuse.onnx.element_types import type_code
from oxfuse.onnx.operators import find_operator
from oxfuse.onnx.operators.registry import OPERATORS, Operator
from oxfuse.onnx.ordering import origin_of, subgraphs
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import is_box

Opsets: TypeAlias = Mapping[str, int]
# An `onnx.defs.OpSchema`, whose stubs lack the members for function bodies.
Schema: TypeAlias = Any

_DEFAULT_DOMAIN = "ai.onnx"
# As in ONNX Runtime, a domain that is not imported has its newest operators. ONNX's versions are int32.
_NEWEST_OPSET = 2**31 - 1
# The weights of these operators are in blocks as wide as the saver's vectors, which the file does not give.
_BLOCKED_LAYOUT = "com.microsoft.nchwc."


def _domain(name: str) -> str:
    return name or _DEFAULT_DOMAIN


def opsets_of(importer: onnx.ModelProto | onnx.FunctionProto) -> Opsets:
    """Of a domain that is imported twice, the later import counts."""
    # There were no opsets before IR version 3.
    implied = {_DEFAULT_DOMAIN: 1} if getattr(importer, "ir_version", 3) < 3 else {}
    return implied | {_domain(entry.domain): entry.version for entry in importer.opset_import}


def _opset(node: onnx.NodeProto, opsets: Opsets) -> int:
    return opsets.get(_domain(node.domain), _NEWEST_OPSET)


def full_name(node: onnx.NodeProto) -> str:
    domain = _domain(node.domain)
    return str(node.op_type) if domain == _DEFAULT_DOMAIN else f"{domain}.{node.op_type}"


class _Extent(NamedTuple):
    """What some nodes come to with their functions expanded, which may be exponentially more."""

    nodes: int
    levels: int


class Catalog:
    """Making one fails with everything that is missing, blaming the first node that needs any of it.

    It also refuses a model that would expand beyond the limits, before any of it has.
    """

    def __init__(self, model: onnx.ModelProto, limits: Limits) -> None:
        self._limits = limits
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._missing: dict[str, tuple[str, Origin]] = {}
        self._extents: dict[tuple[str, str], _Extent | None] = {}
        self._survey(model.graph.node, opsets_of(model), 0)
        if self._missing:
            listed, origins = zip(*self._missing.values())
            problem = f"unsupported operators: {', '.join(sorted(listed))}"
            if any(name.startswith(_BLOCKED_LAYOUT) for name in self._missing):
                problem += "; ONNX Runtime saved this model for one processor: use ORT_ENABLE_EXTENDED"
            raise origins[0].blame(UnsupportedOperator(problem, operators=tuple(sorted(self._missing))))

    def find(self, node: onnx.NodeProto, opsets: Opsets) -> Operator | onnx.FunctionProto | Schema:
        """Our own definition comes first, then the model's, and last the function body in ONNX's schema."""
        domain, name = _domain(node.domain), full_name(node)
        if name in OPERATORS and not opsets:
            raise origin_of(node).blame(InvalidModel("the model imports no opset"))
        try:
            return find_operator(name, _opset(node, opsets))
        except UnsupportedOperator:
            if (function := self._functions.get((domain, node.op_type, node.overload))) is not None:
                return function
            if (schema := _schema_with_body(node, _opset(node, opsets))) is None:
                raise
            return schema

    def _survey(self, nodes: Sequence[onnx.NodeProto], opsets: Opsets, depth: int) -> _Extent:
        check_nesting(self._limits, depth)
        check_nodes(self._limits, len(nodes))
        inner = []
        for node in nodes:
            name = full_name(node)
            try:
                found = self.find(node, opsets)
            except UnsupportedOperator:
                shown = f"{name} (in opset {_opset(node, opsets)})" if name in OPERATORS else name
                self._missing.setdefault(name, (shown, origin_of(node)))
            else:
                if isinstance(found, onnx.FunctionProto):
                    inner.append(self._survey_function(node, found, opsets, depth + 1))
            inner += [self._survey(graph.node, opsets, depth + 1) for graph in subgraphs(node).values()]
        count = len(nodes) + sum(each.nodes for each in inner)
        levels = max((each.levels + 1 for each in inner), default=0)
        check_nesting(self._limits, depth + levels)
        check_nodes(self._limits, count)
        return _Extent(count, levels)

    def _survey_function(
        self, call: onnx.NodeProto, function: onnx.FunctionProto, opsets: Opsets, depth: int
    ) -> _Extent:
        key = full_name(call), call.overload
        if key not in self._extents:
            self._extents[key] = None
            self._extents[key] = self._survey(function.node, {**opsets, **opsets_of(function)}, depth)
        if (extent := self._extents[key]) is None:
            raise origin_of(call).blame(Cycle(f"the function `{key[0]}` calls itself"))
        return extent


def _schema_with_body(node: onnx.NodeProto, opset: int) -> Schema | None:
    domain = "" if node.domain == _DEFAULT_DOMAIN else str(node.domain)
    try:
        schema = defs.get_schema(str(node.op_type), min(opset, _NEWEST_OPSET), domain)
    except defs.SchemaError:
        return None
    return schema if _body_version(schema, opset) else None


def _body_version(schema: Schema, opset: int) -> int:
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return max((version for version in versions if version <= opset), default=0)


def schema_function(
    schema: Schema, node: onnx.NodeProto, inputs: Sequence[Array | None], opsets: Opsets
) -> onnx.FunctionProto:
    """The body that ONNX gives for this use of an operator, with the schema's defaults."""
    version = _body_version(schema, _opset(node, opsets))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(x).SerializeToString() for x in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _type_of(x: Array | None) -> onnx.TypeProto:
    if x is None or is_box(x):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in x.shape]
    return helper.make_tensor_type_proto(type_code(x.dtype), shape)


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The function's nodes, with the call's attributes in place of the references to them."""
    nodes = [copy(node) for node in function.node]
    _fill_in(nodes, {each.name: each for each in (*function.attribute_proto, *call.attribute)})
    return nodes


def _fill_in(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for graph in subgraphs(node).values():
            _fill_in(graph.node, given)
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if (actual := given.get(attribute.ref_attr_name)) is None:
                node.attribute.remove(attribute)
            else:
                name = str(attribute.name)
                attribute.CopyFrom(actual)
                attribute.name = name
