"""`exact`, and the guard around a compiled function outside it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)
from torch.utils._pytree import tree_leaves, tree_map_only

from oxfuse._kernels import processor
from oxfuse.errors import UnsupportedOperator
from oxfuse.runtime.api import make_compiler
from oxfuse.torch import aten, eager  # noqa: F401
from oxfuse.torch.aten.table import Operator
from oxfuse.torch.dispatch import handler, is_native
from oxfuse.torch.overrides import device_independent, replaced, without_fused_transformers

_META = torch.device("meta")
_PLAIN = torch.Tensor, torch.nn.Parameter


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or else `torch.compile` would not compile inside it."""
        return True


class Exact(_Mode):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self.options = tuple(options.items())

    def __torch_dispatch__(self, operator: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_on_meta(args, kwargs) or _is_tracing():
            return operator(*args, **kwargs)
        if types and not all(kind in _PLAIN for kind in types):
            return NotImplemented  # A subclass goes first, and its work on plain tensors comes back here.
        # After `set_flush_denormal`, even PyTorch's comparisons would take a subnormal for zero.
        previous = processor.enter_ieee_mode()
        try:
            return handler(operator)(self, args, kwargs)
        finally:
            processor.restore_mode(previous)

    def compute(self, operator: Operator, args: Any, kwargs: Any, in_place: bool = False) -> Any:
        return eager.run(operator, args, kwargs, self.options, in_place)


def _is_on_meta(args: Any, kwargs: dict[str, Any]) -> bool:
    for x in args[:2]:  # The first may be a scalar on the CPU.
        if getattr(x[0] if type(x) is list and x else x, "is_meta", False):
            return True
    return bool(kwargs.get("device") == _META)


def _is_tracing() -> bool:
    """Whether tensors are only stand-ins, as in `torch.export`."""
    modes = torch._C._len_torch_dispatch_stack() and _get_current_dispatch_mode_stack()
    return bool(modes) and any(mode.is_infra_mode() for mode in modes)


def active() -> Exact | None:
    """The innermost `exact` of this thread."""
    return next((x for x in reversed(_get_current_dispatch_mode_stack()) if type(x) is Exact), None)


@contextmanager
def exact(**options: Any) -> Iterator[None]:
    """Inside it, this thread's PyTorch arithmetic runs in oxfuse. An operator without a rule is an error.

    `options` are those of `oxfuse.compile`, for tensors on the CPU. The threads default to PyTorch's.
    """
    make_compiler(options.get("backend", "cpu"), threads=options.get("threads"))
    # TorchScript's optimizer would fuse operators into kernels that no mode sees.
    unfused = torch.jit.optimized_execution(False)
    with device_independent(), _in_workers(), _in_other_backends(), _in_folding(), unfused, Exact(options):
        yield


_worker_loop = torch.utils.data._utils.worker._worker_loop


def _exact_worker_loop(*args: Any, **kwargs: Any) -> None:
    # A forked worker has inherited the mode, and a spawned one has not.
    with nullcontext() if active() else exact():
        _worker_loop(*args, **kwargs)


_in_workers = replaced(torch.utils.data._utils.worker, "_worker_loop", _exact_worker_loop)


_chosen_callback = eval_frame._callback_from_stance


@cache
def _our_callback() -> Any:
    return eval_frame._create_wrapped_callback(eval_frame.get_compiler_fn("oxfuse"))


def _exact_callback(callback: Any) -> Any:
    """No mode sees the kernels of a backend such as Inductor, so ours takes its place."""
    callback = _chosen_callback(callback)
    name = getattr(eval_frame.innermost_backend(callback), "compiler_name", None)
    return _our_callback() if name not in (None, "oxfuse", "eager") and active() else callback


_in_other_backends = replaced(eval_frame, "_callback_from_stance", _exact_callback)


_fake_dispatch = FakeTensorMode._dispatch_impl


def _exact_fake_dispatch(mode: Any, operator: Operator, types: Any, args: Any, kwargs: Any) -> Any:
    """A trace computes with constants such as `torch.tensor(2.0)`, and `item` then reads the result."""
    fakes = [x for x in tree_leaves((args, kwargs)) if isinstance(x, FakeTensor)]
    known = fakes and all(x.constant is not None for x in fakes)
    if not (known and isinstance(operator, torch._ops.OpOverload)) or is_native(operator):
        return _fake_dispatch(mode, operator, types, args, kwargs)
    with _disable_current_modes():
        real_args, real_kwargs = tree_map_only(FakeTensor, lambda x: x.constant.clone(), (args, kwargs))
    found = _fake_dispatch(mode, operator, types, args, kwargs)
    constants = [getattr(y, "constant", None) for y in tree_leaves(found)]
    if constants and all(y is not None for y in constants):
        with _disable_current_modes(), Exact({}):
            for y, ours in zip(constants, tree_leaves(operator(*real_args, **real_kwargs))):
                torch.ops.aten.copy_(y, ours)
    return found


_in_folding = replaced(FakeTensorMode, "_dispatch_impl", _exact_fake_dispatch)


def left_to_pytorch(what: str) -> UnsupportedOperator:
    return UnsupportedOperator(
        f"{what}, so PyTorch would compute some of this, with bits that differ between machines. "
        "Call it inside `with oxfuse.torch.exact():`, or find the cause with `fullgraph=True`",
        operators=(),
    )


class _Guard(Exact):
    """Refuses what Exact would compute. Dynamo does not tell a backend of each frame that it gives up on."""

    def compute(self, operator: Operator, args: Any, kwargs: Any, in_place: bool = False) -> Any:
        raise left_to_pytorch(f"a graph break or the recompile limit leaves {operator} uncompiled")


@contextmanager
def guard() -> Iterator[None]:
    """Around a call of a compiled function, and so around Dynamo's tracing of it."""
    with without_fused_transformers(), _in_folding(), nullcontext() if active() else _Guard({}):
        yield
