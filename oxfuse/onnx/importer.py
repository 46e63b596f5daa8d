"""An ONNX model in, a Graph out."""

from collections import Counter
from collections.abc import Iterable

import onnx

from oxfuse import ops
from oxfuse.errors import DuplicateName, InvalidModel, NoOutputs, UnknownOutput, UnsupportedOperator
from oxfuse.graph.dtypes import Data
from oxfuse.graph.known import Evaluator
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.files import ModelFile
from oxfuse.onnx.operators import find_operator
from oxfuse.onnx.operators.registry import OPERATORS, Operator
from oxfuse.onnx.ordering import in_order, origin_of
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder

_DEFAULT_DOMAIN = "ai.onnx"


def import_model(source: object, limits: Limits, evaluate: Evaluator) -> Graph:
    file = ModelFile(source, limits)
    graph = file.model.graph
    operators = _find_operators(file.model)
    _check_distinct((info.name for info in graph.input), "input")
    _check_distinct((tensor.name for tensor in graph.initializer), "initializer")
    recorder = Recorder(limits, evaluate)

    values: dict[str, Array] = {}
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for info in graph.input:
        # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
        if info.name not in initializers or file.model.ir_version >= 4:
            with recorder.recording(Origin(str(info.name))):
                default = file.tensor(initializers.pop(info.name)) if info.name in initializers else None
                values[info.name] = Array(recorder.draft.input(_spec(info, default)))
    for name, tensor in initializers.items():
        with recorder.recording(Origin(str(name))):
            values[name] = ops.constant(file.tensor(tensor))

    for node in in_order(graph.node, values):
        with recorder.recording(origin_of(node)):
            inputs = [values[name] if name else None for name in node.input]
            attributes = {attribute.name: file.attribute(attribute) for attribute in node.attribute}
            results = operators[node.domain, node.op_type].apply(inputs, attributes, len(node.output))
        values.update(zip(node.output, results))

    names = [info.name for info in graph.output]
    if not names:
        raise NoOutputs("the model has no outputs")
    for name in names:
        if name not in values:
            raise UnknownOutput(f"nothing defines the output `{name}`", name=name)
    # Shape arithmetic has done its work by now, and goes.
    return prune(recorder.draft.finish([values[name].value for name in names], list(map(str, names))))


def _check_distinct(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DuplicateName(f"the {kind} `{name}` is declared {count} times", name=name)


def _domain(name: str) -> str:
    return name or _DEFAULT_DOMAIN


def _find_operators(model: onnx.ModelProto) -> dict[tuple[str, str], Operator]:
    """Fails with everything that is missing, blaming the first node that needs any of it."""
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    if model.ir_version < 3:  # There were no opsets yet.
        opsets.setdefault(_DEFAULT_DOMAIN, 1)
    found: dict[tuple[str, str], Operator] = {}
    missing: dict[str, tuple[str, Origin]] = {}
    for node in model.graph.node:
        domain = _domain(node.domain)
        name = str(node.op_type) if domain == _DEFAULT_DOMAIN else f"{domain}.{node.op_type}"
        if name in OPERATORS and domain not in opsets:
            raise origin_of(node).blame(InvalidModel(f"the model imports no opset of `{domain}`"))
        try:
            found[node.domain, node.op_type] = find_operator(name, opsets.get(domain, 0))
        except UnsupportedOperator:
            shown = f"{name} (in opset {opsets[domain]})" if name in OPERATORS else name
            missing.setdefault(name, (shown, origin_of(node)))
    if missing:
        listed, origins = zip(*missing.values())
        problem = f"unsupported operators: {', '.join(sorted(listed))}"
        raise origins[0].blame(UnsupportedOperator(problem, operators=tuple(sorted(missing))))
    return found


def _spec(info: onnx.ValueInfoProto, default: Data | None) -> Spec:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        raise InvalidModel(f"the input `{info.name}` must be a tensor of a declared rank")
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            # Two unknown sizes need not be equal, so each gets a symbol of its own.
            unnamed = dim.dim_param.strip() in ("", "?", "-1")
            shape.append(f"{info.name}[{axis}]" if unnamed else dim.dim_param)
    return Spec(shape, element_type(tensor.elem_type), str(info.name), default)
