"""The backend of `torch.compile`. It gets a graph for inference, or one forwards and one backwards."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, wraps
from inspect import isfunction
from typing import Any
from unittest.mock import patch

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch._dynamo import trace_rules
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.eval_frame import OptimizeContext, innermost_backend
from torch._dynamo.external_utils import wrap_inline
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from oxfuse.torch import modes
from oxfuse.torch.aten.table import RULES, Operator, rule_for
from oxfuse.torch.compiled import Compiled
from oxfuse.torch.fx import decompositions
from oxfuse.torch.overrides import device_independent


def backend(
    module: GraphModule,
    examples: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are those of `oxfuse.compile`. No `mode` makes a difference."""
    # A draw moves the generator on even if nothing reads it, as in a layer drop that is switched off.
    effects = torch.fx.node._side_effectful_functions | _draws()
    with device_independent(), patch.object(torch.fx.node, "_side_effectful_functions", effects):
        function = aot_autograd(**aot_settings(options or {}))(module, examples)
    reason = getattr(module, "compile_subgraph_reason", None)
    if not (reason and reason.graph_break):
        return function  # type: ignore[no-any-return]

    # Dynamo reuses this in any mode, so each call has to ask.
    def before_a_break(*args: Any) -> Any:
        if not modes.active():
            raise modes.left_to_pytorch(f"there is a graph break ({reason.reason.splitlines()[0]})")
        return function(*args)

    return before_a_break


def aot_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "fw_compiler": partial(_compiled, options, False),
        "inference_compiler": partial(_compiled, options, True),
        "decompositions": decompositions(),
        "partition_fn": _partitioned,
    }


def _partitioned(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    """The forward and the backward graph. Each random operator draws once, as in eager code."""
    for node in joint.graph.nodes:
        if node.target in _draws() and node.meta.pop("recompute", None):
            for result in [node] if isinstance(node.meta["val"], torch.Tensor) else node.users:
                result.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # PyTorch's search for common subexpressions would merge two calls of `randn_like`.
    with torch._functorch.config.patch(cse=False):
        forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
    backward.graph.eliminate_dead_code(lambda node: node.target not in _draws() and node.is_impure())
    backward.recompile()
    return forward, backward


@cache
def _draws() -> frozenset[Operator]:
    """The operators that take a key from the generator."""
    names = {name.partition(".")[0] for name, rule in RULES.items() if "key" in rule.parameters}
    packets = [getattr(torch.ops.aten, name) for name in names]
    rules = {each: rule_for(each) for x in packets for each in (getattr(x, name) for name in x.overloads())}
    return frozenset(each for each, rule in rules.items() if rule and "key" in rule.parameters)


def _compiled(options: Mapping[str, Any], infers: bool, module: GraphModule, examples: Any) -> Compiled:
    weights = set()
    if infers and (context := torch._guards.TracingContext.try_get()):
        facts = context.fw_metadata
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    return Compiled(module, sorted(weights), options)


_decorate = OptimizeContext.__call__


def _decorate_and_guard(context: OptimizeContext, function: Any) -> Any:
    """A backend is not told of the frames that Dynamo gives up on, so a guard goes around the whole call."""
    if getattr(innermost_backend(context.callback), "compiler_fn", None) is not backend:
        return _decorate(context, function)
    # In `module.compile()`, Dynamo would skip a class of PyTorch's own, such as Sequential.
    if getattr(function, "__name__", None) == "_call_impl" and trace_rules.check(function.__self__.forward):
        function = wrap_inline(function)
    if not isfunction(compiled := _decorate(context, function)):
        return compiled

    @wraps(compiled)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with modes.guard():
            return compiled(*args, **kwargs)

    return guarded


OptimizeContext.__call__ = _decorate_and_guard
