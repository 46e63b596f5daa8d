"""What `torch.export` and `torch.onnx.export` return, as sources of `oxfuse.compile`."""

import copy
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_export_module
from torch.export.graph_signature import InputKind, OutputKind

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, UnsupportedOperator
from oxfuse.graph import dims
from oxfuse.graph.dtypes import UINT64
from oxfuse.graph.model import Graph, Origin
from oxfuse.ops.array import Array
from oxfuse.ops.random import random_key
from oxfuse.torch import aten, fx  # noqa: F401
from oxfuse.torch.overrides import device_independent
from oxfuse.torch.programs import finished, new_input, recording
from oxfuse.torch.tensors import element_type


def source_of(program: Any) -> Any:
    """A graph, or an ONNX model."""
    if isinstance(program, torch.export.ExportedProgram):
        return _graph_of(program)
    if isinstance(program, torch.onnx.ONNXProgram):
        return program.model_proto
    raise InvalidAttribute(
        f"a {type(program).__name__} is no model to read; pass what `torch.export.export` returns, "
        'or use `torch.compile(module, backend="oxfuse")`'
    )


def _graph_of(program: torch.export.ExportedProgram) -> Graph:
    examples = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    with device_independent(), torch.no_grad():
        module, signature = aot_export_module(
            _for_any_strides(program), examples, trace_joint=False, decompositions=fx.decompositions()
        )
    specs = program.graph_signature
    if signature.user_inputs_to_mutate or any(
        x.kind is not OutputKind.USER_OUTPUT for x in specs.output_specs
    ):
        raise UnsupportedOperator(
            "this program changes its inputs or buffers, and a graph cannot; export it in eval mode",
            operators=(),
        )
    fx.check_rules(module)

    tensors = [x for x in examples if isinstance(x, torch.Tensor)]
    free = {
        each for x in tensors for n in x.shape if not isinstance(n, int) for each in n.node.expr.free_symbols
    }
    symbols = fx.Symbols({each: dims.symbol(each.name) for each in free})
    stored = {**program.state_dict, **program.constants}

    def argument(spec: Any, like: Any) -> Any:
        if not isinstance(like, torch.Tensor):
            return symbols.dim(like) if isinstance(like, torch.SymInt) else like
        if spec.kind is InputKind.USER_INPUT:
            return new_input(symbols.shape(like.shape), element_type(like.dtype), spec.arg.name)
        return fx.constant(stored[spec.target])

    with recording(Origin()):
        inputs = list(map(argument, specs.input_specs, examples))
        for each in free:
            _require_range(dims.symbol(each.name), program.range_constraints[each])
        found = fx.recorded(module, inputs, symbols, lambda: ops.astype(random_key(None), UINT64))
        (returned,) = module.graph.output_node().args
        outputs: list[Array] = [ops.asarray(found.get(x, x)) for x in returned if x is not None]
        names = ["output"] if len(outputs) == 1 else [f"output.{i}" for i in range(len(outputs))]
        return ops.recorder().source_of(finished(outputs, names))


def _for_any_strides(program: torch.export.ExportedProgram) -> torch.fx.GraphModule:
    """An export drops each `contiguous` that did nothing, so its views count on its own kernels' strides."""
    graph = copy.deepcopy(program.graph)
    for node in graph.nodes:
        if node.target is torch.ops.aten.view.default:
            node.target = torch.ops.aten.reshape.default
    return torch.fx.GraphModule(program.graph_module, graph)


def _require_range(size: dims.Expr, allowed: Any) -> None:
    """The program was traced for these sizes. As in PyTorch, a lower bound of 2 also admits 0 and 1."""
    if allowed.lower > 2:
        ops.require(int(allowed.lower), "is at most", size, lambda: "a size is below its exported range")
    if allowed.upper.is_Integer:
        ops.require(size, "is at most", int(allowed.upper), lambda: "a size is above its exported range")
