"""What each node of a model stands for: an operator of ours, or a function to expand."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from oxfuse.errors import Cycle, InvalidModel, UnsupportedOperator
from oxfuse.graph.limits import Limits, check_nesting, check_nodes
from oxfuse.graph.model import Origin
from oxfuse.onnx.element_types import type_code
from oxfuse.onnx.messages import (
    AttributeProto,
    Dimension,
    FunctionProto,
    ModelProto,
    NodeProto,
    TensorShapeProto,
    TensorType,
    TypeProto,
)
from oxfuse.onnx.operators import find_operator
from oxfuse.onnx.operators.registry import OPERATORS, Operator
from oxfuse.onnx.ordering import origin_of, subgraphs
from oxfuse.onnx.wire import as_onnx, parse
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


def opsets_of(importer: ModelProto | FunctionProto) -> Opsets:
    """Of a domain that is imported twice, the later import counts."""
    # There were no opsets before IR version 3.
    implied = {_DEFAULT_DOMAIN: 1} if getattr(importer, "ir_version", 3) < 3 else {}
    return implied | {_domain(entry.domain): entry.version for entry in importer.opset_import}


def _opset(node: NodeProto, opsets: Opsets) -> int:
    return opsets.get(_domain(node.domain), _NEWEST_OPSET)


def full_name(node: NodeProto) -> str:
    domain = _domain(node.domain)
    return node.op_type if domain == _DEFAULT_DOMAIN else f"{domain}.{node.op_type}"


class _Extent(NamedTuple):
    """What some nodes come to with their functions expanded, which may be exponentially more."""

    nodes: int
    levels: int


class Catalog:
    """Making one fails with everything that is missing, blaming the first node that needs any of it.

    It also refuses a model that would expand beyond the limits, before any of it has.
    """

    def __init__(self, model: ModelProto, limits: Limits) -> None:
        self._limits = limits
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._found: dict[Hashable, Operator | FunctionProto | Schema] = {}
        self._missing: dict[str, tuple[str, Origin]] = {}
        self._extents: dict[tuple[str, str], _Extent | None] = {}
        self._survey(model.graph.node, opsets_of(model), 0)
        if self._missing:
            listed, origins = zip(*self._missing.values())
            problem = f"unsupported operators: {', '.join(sorted(listed))}"
            if any(name.startswith(_BLOCKED_LAYOUT) for name in self._missing):
                problem += "; ONNX Runtime saved this model for one processor: use ORT_ENABLE_EXTENDED"
            raise origins[0].blame(UnsupportedOperator(problem, operators=tuple(sorted(self._missing))))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": {}}  # Operators cannot be pickled, and are found again.

    def find(self, node: NodeProto, opsets: Opsets) -> Operator | FunctionProto | Schema:
        """Our own definition comes first, then the model's, and last the function body in ONNX's schema."""
        key = node.op_type, node.domain, node.overload, *opsets.items()
        if key not in self._found:
            self._found[key] = self._find(node, opsets)
        return self._found[key]

    def _find(self, node: NodeProto, opsets: Opsets) -> Operator | FunctionProto | Schema:
        domain, name = _domain(node.domain), full_name(node)
        try:
            operator = find_operator(name, _opset(node, opsets))
        except UnsupportedOperator:
            if (function := self._functions.get((domain, node.op_type, node.overload))) is not None:
                return function
            if (schema := _schema_with_body(node, _opset(node, opsets))) is None:
                raise
            return schema
        if not opsets:
            raise origin_of(node).blame(InvalidModel("the model imports no opset"))
        return operator

    def _survey(self, nodes: Sequence[NodeProto], opsets: Opsets, depth: int) -> _Extent:
        check_nesting(self._limits, depth)
        check_nodes(self._limits, len(nodes))
        inner = []
        for node in nodes:
            try:
                found = self.find(node, opsets)
            except UnsupportedOperator:
                name = full_name(node)
                shown = f"{name} (in opset {_opset(node, opsets)})" if name in OPERATORS else name
                self._missing.setdefault(name, (shown, origin_of(node)))
            else:
                if isinstance(found, FunctionProto):
                    inner.append(self._survey_function(node, found, opsets, depth + 1))
            for graph in subgraphs(node).values():
                inner.append(self._survey(graph.node, opsets, depth + 1))
        count = len(nodes) + sum(each.nodes for each in inner)
        levels = max((each.levels + 1 for each in inner), default=0)
        check_nesting(self._limits, depth + levels)
        check_nodes(self._limits, count)
        return _Extent(count, levels)

    def _survey_function(
        self, call: NodeProto, function: FunctionProto, opsets: Opsets, depth: int
    ) -> _Extent:
        key = full_name(call), call.overload
        if key not in self._extents:
            self._extents[key] = None
            self._extents[key] = self._survey(function.node, {**opsets, **opsets_of(function)}, depth)
        if (extent := self._extents[key]) is None:
            raise origin_of(call).blame(Cycle(f"the function `{key[0]}` calls itself"))
        return extent


def _schema_with_body(node: NodeProto, opset: int) -> Schema | None:
    from onnx import defs  # Only now, since it is slow to import.

    domain = "" if node.domain == _DEFAULT_DOMAIN else node.domain
    try:
        schema = defs.get_schema(node.op_type, min(opset, _NEWEST_OPSET), domain)
    except defs.SchemaError:
        return None
    return schema if _body_version(schema, opset) else None


def _body_version(schema: Schema, opset: int) -> int:
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return max((version for version in versions if version <= opset), default=0)


def schema_function(
    schema: Schema, node: NodeProto, inputs: Sequence[Array | None], opsets: Opsets
) -> FunctionProto:
    """The body that ONNX gives for this use of an operator, with the schema's defaults."""
    import onnx

    version = _body_version(schema, _opset(node, opsets))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [as_onnx(_type_of(x), onnx.TypeProto()).SerializeToString() for x in inputs]
        call = as_onnx(node, onnx.NodeProto()).SerializeToString()
        body = schema.get_context_dependent_function_with_opset_version(version, call, types)
    function = parse(body, FunctionProto())
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    named = [parse(default.SerializeToString(), AttributeProto()) for default in defaults if default.name]
    return function.but(attribute_proto=[*function.attribute_proto, *named])


def _type_of(x: Array | None) -> TypeProto:
    if x is None or is_box(x):
        return TypeProto()
    sizes = [Dimension(dim_value=dim) if isinstance(dim, int) else Dimension() for dim in x.shape]
    return TypeProto(tensor_type=TensorType(elem_type=type_code(x.dtype), shape=TensorShapeProto(dim=sizes)))


def instantiate(function: FunctionProto, call: NodeProto) -> list[NodeProto]:
    """The function's nodes, with the call's attributes in place of the references to them."""
    return _filled_in(function.node, {a.name: a for a in (*function.attribute_proto, *call.attribute)})


def _filled_in(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> list[NodeProto]:
    def actual(attribute: AttributeProto) -> AttributeProto:
        if attribute.ref_attr_name:
            return given[attribute.ref_attr_name].but(name=attribute.name)
        if attribute.has("g"):
            return attribute.but(g=attribute.g.but(node=_filled_in(attribute.g.node, given)))
        return attribute

    return [
        node.but(
            attribute=[actual(a) for a in node.attribute if not a.ref_attr_name or a.ref_attr_name in given]
        )
        for node in nodes
    ]
