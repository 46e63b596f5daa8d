"""A JSON graph in, a Graph out. docs/json-graphs.md describes the format."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from oxfuse import errors, ops
from oxfuse.formats.documents import Part, parse
from oxfuse.formats.json_tensors import read_array, read_size
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.graph.limits import Limits, check_values
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder

VERSION = 1
# Each operator's function and number of inputs, and its one attribute, if any.
_OPERATORS: Mapping[str, tuple[Any, int, str | None]] = {
    "Relu": (ops.nn.relu, 1, None),
    "Sigmoid": (ops.nn.sigmoid, 1, None),
    "Neg": (ops.negative, 1, None),
    "Add": (ops.add, 2, None),
    "Sub": (ops.subtract, 2, None),
    "Mul": (ops.multiply, 2, None),
    "Div": (ops.divide, 2, None),
    "Min": (ops.minimum, 2, None),
    "Max": (ops.maximum, 2, None),
    "MatMul": (ops.matmul, 2, None),
    "Reshape": (ops.reshape, 1, "shape"),
    "Transpose": (ops.permute_dims, 1, "perm"),
}
_KEYS = {
    "inputs": ("name", "dtype", "shape"),
    "constants": ("name", "dtype", "shape", "values"),
    "nodes": ("name", "op", "inputs"),
}
_SHOWN_OF_A_CYCLE = 8


def read_graph(data: bytes, limits: Limits, evaluate: Evaluator) -> Graph:
    root = parse(data, errors.InvalidGraphFile)
    root.require_version(VERSION, errors.FormatVersion)
    sections = root.fields("format_version", "nodes", "outputs", optional=["inputs", "constants"])
    inputs, constants, nodes = _declarations(sections, limits)
    _check_operators(nodes)

    recorder = Recorder(limits, evaluate)
    values: dict[str, Array] = {}
    for name, entry in (inputs | constants).items():
        with entry.blamed(), recorder.recording(Origin(name)):
            if entry["dtype"].value != "f32":
                raise entry["dtype"].refuse(f'the element type must be "f32", not {entry["dtype"]}')
            if name in inputs:
                shape = [_dimension(size) for size in entry["shape"].items()]
                values[name] = Array(recorder.builder.input(Spec(shape, FLOAT32, name)))
            else:
                values[name] = ops.constant(read_array(entry["shape"], entry["values"], FLOAT32, limits))
    for name in _in_order(nodes, values):
        with nodes[name].blamed(), recorder.recording(_origin(nodes[name])):
            values[name] = _apply(nodes[name], values)

    outputs = sections["outputs"]
    for output in outputs.items():
        if (name := output.of(str)) not in values:
            raise output.refuse(f"nothing defines the output `{name}`", errors.UnknownOutput, name=name)
    if not outputs.value:
        raise outputs.refuse("a graph needs at least one output", errors.NoOutputs)
    results = [values[name].value for name in outputs.value]
    return recorder.source_of(recorder.builder.finish(results, outputs.value))


def _declarations(sections: Mapping[str, Part], limits: Limits) -> list[dict[str, Part]]:
    """The inputs, the constants and the nodes, each by name."""
    taken: dict[str, Part] = {}
    found: list[dict[str, Part]] = []
    for section, keys in _KEYS.items():
        found.append({})
        for entry in sections[section].items() if section in sections else ():
            part = entry.fields(*keys, optional=["attrs"] if section == "nodes" else [])["name"]
            if not (name := part.of(str)):
                raise part.refuse("a name must not be empty")
            if name in taken:
                problem = f"the name `{name}` is taken by {taken[name].path}"
                raise part.refuse(problem, errors.DuplicateName, name=name)
            taken[name] = found[-1][name] = entry
            with entry.blamed():
                check_values(limits, len(taken))
    return found


def _origin(node: Part) -> Origin:
    return Origin(node["name"].value, node["op"].of(str))


def _check_operators(nodes: Mapping[str, Part]) -> None:
    if unknown := [node for node in nodes.values() if node["op"].of(str) not in _OPERATORS]:
        names = tuple(sorted({node["op"].value for node in unknown}))
        problem = f"unsupported operators: {', '.join(names)}; a JSON graph has {', '.join(_OPERATORS)}"
        error = unknown[0]["op"].refuse(problem, errors.UnsupportedOperator, operators=names)
        raise Origin(unknown[0]["name"].value).blame(error)


def _dimension(part: Part) -> dims.Dim:
    is_symbol = isinstance(part.value, str) and part.value.isidentifier()
    return dims.symbol(part.value) if is_symbol else read_size(part)


def _in_order(nodes: Mapping[str, Part], defined: Mapping[str, Array]) -> list[str]:
    """The file's own order if that can be run, since it tends to keep few values alive."""
    seen, runnable = set(defined), True
    for name, node in nodes.items():
        for operand in node["inputs"].items():
            if (read := operand.of(str)) not in seen:
                runnable = False
                if read not in nodes:
                    error = operand.refuse(f"nothing defines `{read}`", errors.UnknownReference, name=read)
                    raise _origin(node).blame(error)
        seen.add(name)
    if runnable:
        return list(nodes)
    sorter = TopologicalSorter({name: node["inputs"].value for name, node in nodes.items()})
    try:
        return [name for name in sorter.static_order() if name in nodes]
    except CycleError as found:
        cycle = found.args[1]
        shown = " -> ".join(cycle[:_SHOWN_OF_A_CYCLE]) + (" -> ..." if len(cycle) > _SHOWN_OF_A_CYCLE else "")
        node = nodes[cycle[0]]
        raise _origin(node).blame(node.refuse(f"the nodes form a cycle: {shown}", errors.Cycle)) from None


def _apply(node: Part, values: Mapping[str, Array]) -> Array:
    function, arity, attribute = _OPERATORS[node["op"].value]
    operands: list[Any] = [values[name] for name in node["inputs"].value]
    if len(operands) != arity:
        problem = f"takes {arity} inputs, not {len(operands)}"
        raise errors.WrongArity(problem, expected=str(arity), found=len(operands))
    given = {} if node.value.get("attrs") is None else node["attrs"].members()
    for key, part in given.items():
        if key != attribute:
            raise part.refuse(
                f"`{key}` is not one of its attributes", errors.UnexpectedAttribute, attribute=key
            )
    if attribute is not None:
        if attribute not in given:
            raise errors.MissingAttribute(f"needs `attrs.{attribute}`", attribute=attribute)
        operands.append(_integers(given[attribute], symbols=attribute == "shape"))
    result: Array = function(*operands)
    return result


def _integers(attribute: Part, symbols: bool) -> list[dims.Dim]:
    """An attribute's items. In a shape, the name of an input's symbol may stand for one."""
    known = dims.symbols(dim for value in ops.recorder().builder.inputs for dim in value.shape)
    items = Part(attribute.value, attribute.path, errors.InvalidAttribute).items()
    return [
        dims.symbol(item.value) if symbols and item.value in tuple(known) else item.of(int) for item in items
    ]
