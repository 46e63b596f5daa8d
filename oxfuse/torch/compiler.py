"""The backend of `torch.compile`. It gets a graph for inference, or one forwards and one backwards."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from inspect import isfunction
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.eval_frame import OptimizeContext, innermost_backend
from torch.fx import GraphModule

from oxfuse.torch import modes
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
    with device_independent():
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
        "partition_fn": min_cut_rematerialization_partition,
    }


def _compiled(options: Mapping[str, Any], infers: bool, module: GraphModule, examples: Any) -> Compiled:
    weights = set()
    if infers and (context := torch._guards.TracingContext.try_get()):
        facts = context.fw_metadata
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    return Compiled(module, sorted(weights), options)


_decorate = OptimizeContext.__call__


def _decorate_and_guard(context: OptimizeContext, function: Any) -> Any:
    """A backend is not told of the frames that Dynamo gives up on, so a guard goes around the whole call."""
    compiled = _decorate(context, function)
    if (
        not isfunction(compiled)
        or getattr(innermost_backend(context.callback), "compiler_fn", None) is not backend
    ):
        return compiled

    @wraps(compiled)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with modes.guard():
            return compiled(*args, **kwargs)

    return guarded


OptimizeContext.__call__ = _decorate_and_guard
