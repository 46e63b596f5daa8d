"""Has ONNX Runtime run a model one node at a time, so that no tensor is kept longer than it is needed."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oxfuse.errors import BackendError
from oxfuse.evidence.source_nodes import Results, SourceModel
from oxfuse.onnx.ordering import origin_of

if TYPE_CHECKING:
    import onnx

# Before this, an initializer had to be an input too.
_MIN_IR_VERSION = 4


class _Part(NamedTuple):
    """Nodes by their places in the order of running, and the feeds and initializers that they read.

    A constant, a sequence or a tensor of a type that NumPy lacks is not fed: its part runs with each reader.
    """

    nodes: frozenset[int]
    feeds: Results
    stored: frozenset[str] = frozenset()


def results_by_node(
    source: Any, model: SourceModel, feeds: Results, run: Callable[["onnx.ModelProto", Results], Results]
) -> Iterator[Results]:
    """`run` returns the outputs of a model that it can return."""
    whole = _parsed(source)
    declared = {info.name: info for info in whole.graph.input}
    graphs = _entered(whole.graph, model.taken)
    makers = {name: node for graph in graphs for node in graph.node for name in node.output}
    dense = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    sparse = {tensor.values.name: tensor for graph in graphs for tensor in graph.sparse_initializer}
    parts = {name: _Part(frozenset(), {}, frozenset([name])) for name in (*dense, *sparse)}
    parts |= {name: _Part(frozenset(), {name: feed}) for name, feed in feeds.items()}

    def alone(part: _Part, outputs: tuple[str, ...]) -> "onnx.ModelProto":
        from onnx import ModelProto, helper

        made = ModelProto(ir_version=max(whole.ir_version, _MIN_IR_VERSION))
        made.opset_import.extend(whole.opset_import)
        made.functions.extend(whole.functions)
        for node in (model.nodes[place] for place in sorted(part.nodes)):
            if node.proto.op_type == "Identity":  # The file lacks those that end a branch.
                made.graph.node.append(helper.make_node("Identity", node.reads, node.writes))
            else:
                made.graph.node.append(makers[node.writes[0]])
        made.graph.initializer.extend(dense[name] for name in part.stored if name in dense)
        made.graph.sparse_initializer.extend(sparse[name] for name in part.stored if name in sparse)
        for name, x in part.feeds.items():
            if isinstance(x, np.ndarray) and (
                name not in declared or declared[name].type.HasField("tensor_type")
            ):
                made.graph.input.append(
                    helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                )
            else:
                made.graph.input.append(declared[name])
        for name in outputs:
            made.graph.output.add(name=name)
        return made

    for place, node in enumerate(model.nodes):
        # An optional input that is not fed has no part.
        read = [parts.get(name) or _Part(frozenset(), {name: None}) for name in node.reads]
        part = _Part(
            frozenset([place]).union(*(each.nodes for each in read)),
            {name: x for each in read for name, x in each.feeds.items()},
            frozenset[str]().union(*(each.stored for each in read)),
        )
        results: Results = {}
        if node.writes and node.computes:
            try:
                results = run(alone(part, node.writes), part.feeds)
            except BackendError as error:
                raise origin_of(node.proto).blame(BackendError(f"ONNX Runtime failed: {error}")) from None
        for name in node.writes:
            is_tensor = isinstance(results.get(name), np.ndarray) and node.proto.op_type != "Optional"
            parts[name] = _Part(frozenset(), {name: results[name]}) if is_tensor else part
        node.forget(parts)
        yield results


def _entered(main: "onnx.GraphProto", taken: Sequence[Mapping[str, str]]) -> list["onnx.GraphProto"]:
    """The graph, and then the branches in it that are taken."""
    graphs, level = [main], [main]
    for sides in taken:
        nodes = ((node, next(filter(None, node.output), "")) for graph in level for node in graph.node)
        level = [each.g for node, name in nodes for each in node.attribute if each.name == sides.get(name)]
        graphs += level
    return graphs


def _parsed(source: Any) -> "onnx.ModelProto":
    import onnx

    if isinstance(source, str | os.PathLike):
        return onnx.load(source, "protobuf", load_external_data=False)
    return source if isinstance(source, onnx.ModelProto) else onnx.load_from_string(bytes(source))
