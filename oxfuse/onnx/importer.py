"""An ONNX model in, a Graph out."""

import onnx

from oxfuse import ops
from oxfuse.errors import InvalidModel, NoOutputs, UnknownOutput, UnsupportedOperator
from oxfuse.graph.known import Evaluator
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.files import ModelFile
from oxfuse.onnx.operators import find_operator
from oxfuse.onnx.operators.registry import Operator
from oxfuse.onnx.ordering import in_order, origin_of
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder


def import_model(source: object, limits: Limits, evaluate: Evaluator) -> Graph:
    file = ModelFile(source, limits)
    graph = file.model.graph
    operators = _find_operators(file.model)
    recorder = Recorder(limits, evaluate)

    values: dict[str, Array] = {}
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for info in graph.input:
        # Before IR version 4 every initializer had to be listed as an input, and none could be fed.
        if info.name not in initializers or file.model.ir_version >= 4:
            with recorder.recording(Origin(info.name)):
                default = file.tensor(initializers.pop(info.name)) if info.name in initializers else None
                values[info.name] = Array(recorder.draft.input(_spec(info, default)))
    for name, tensor in initializers.items():
        with recorder.recording(Origin(name)):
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
    return prune(recorder.draft.finish([values[name].value for name in names], names))


def _find_operators(model: onnx.ModelProto) -> dict[tuple[str, str], Operator]:
    opsets = {entry.domain.removeprefix("ai.onnx").lstrip("."): entry.version for entry in model.opset_import}
    found, missing = {}, []
    for domain, op_type in dict.fromkeys((node.domain, node.op_type) for node in model.graph.node):
        name = op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"
        try:
            found[domain, op_type] = find_operator(
                name, opsets.get(domain.removeprefix("ai.onnx").lstrip("."), 1)
            )
        except UnsupportedOperator:
            missing.append(name)
    if missing:
        raise UnsupportedOperator(
            f"unsupported operators: {', '.join(sorted(missing))}", operators=tuple(sorted(missing))
        )
    return found


def _spec(info: onnx.ValueInfoProto, default: object) -> Spec:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        raise InvalidModel(f"the input `{info.name}` must be a tensor of a declared rank")
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            # Two unknown sizes need not be equal, so each gets a symbol of its own.
            shape.append(
                dim.dim_param if dim.dim_param.strip() not in ("", "?", "-1") else f"{info.name}[{axis}]"
            )
    return Spec(shape, element_type(tensor.elem_type), info.name, default)  # type: ignore[arg-type]
