"""The text form of a graph. Equal graphs give equal text, in any process."""

import json
from types import FunctionType

from oxfuse.graph import dims
from oxfuse.graph.dtypes import OBJECT, Data
from oxfuse.graph.model import Graph, Node
from oxfuse.numerics.digests import digest

_SHOWN_ELEMENTS = 8


def graph_text(graph: Graph) -> str:
    names = {value: f"%{number}" for number, value in enumerate(graph.values)}
    lines = []
    for spec, value in zip(graph.inputs, graph.arguments):
        default = "" if spec.default is None else f" default {_contents(spec.default)}"
        lines.append(f"{names[value]}: {value} = input {json.dumps(spec.name)}{default}")
    lines += [
        f"{names[v]}: {v} = constant {_contents(v.weight.array())}" for v in graph.constants if v.weight
    ]
    lines += [f"require {guard}" for guard in graph.guards]
    for node in graph.nodes:
        results = ", ".join(f"{names[value]}: {value}" for value in node.outputs)
        operands = [names[value] for value in node.inputs]
        operands += [f"{key}={_attribute(value)}" for key, value in sorted(node.attributes.items())]
        origin = "" if node.origin.name is None else f"  # {json.dumps(node.origin.name)}"
        lines.append(f"{results} = {node.op}({', '.join(operands)}){origin}")
    lines += [f"output {json.dumps(spec.name)} = {names[v]}" for spec, v in zip(graph.outputs, graph.results)]
    return "\n".join(lines)


def node_summary(node: Node) -> str:
    """A step of a plan that runs the node alone."""
    return f"{node.op} -> {', '.join(map(str, node.outputs))}"


def _attribute(value: object) -> str:
    if isinstance(value, Graph):
        return "{\n" + "".join(f"  {line}\n" for line in graph_text(value).split("\n")) + "}"
    if isinstance(value, tuple):
        return dims.show(map(_attribute, value))
    if isinstance(value, FunctionType):
        return value.__name__
    return json.dumps(value) if isinstance(value, str) else str(value)


def _contents(data: Data) -> str:
    if data.size > _SHOWN_ELEMENTS or data.dtype == OBJECT:
        return f"sha256:{digest(data)[:16]}"
    return dims.show(data.flat)
