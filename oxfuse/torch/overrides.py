"""Stops PyTorch from choosing arithmetic by device, which it does before a dispatch mode sees anything."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._C import DispatchKey
from torch._library.simple_registry import singleton

from oxfuse.torch.aten.table import Function, Operator

OVERRIDES: dict[Operator, Callable[..., Any]] = {}
"""Each writes an operator with others, in one way for every device. Autograd records those."""
UNDECOMPOSED: list[Operator] = []
"""Operators with a rule, which `torch.compile` alone would take apart, with other bits."""

_AUTOGRAD_KERNELS: dict[Operator, Callable[..., Any]] = {}
_CHECK_ERRORS = torch.fx.node.has_side_effect(torch.ops.aten._linalg_check_errors.default)


def override(*operators: Operator) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OVERRIDES.update(dict.fromkeys(operators, torch._disable_dynamo(function)))
        return function

    return register


def around_autograd(*operators: Operator) -> Callable[[Function], Function]:
    """For a derivative that asks for strides or the device. The function first gets PyTorch's own kernel."""

    def register(function: Function) -> Function:
        for each in operators:
            _AUTOGRAD_KERNELS[each] = partial(function, partial(each._op_dk, DispatchKey.Autograd))
        return function

    return register


def describe_result(operator: Operator, like: Callable[..., torch.Tensor]) -> None:
    """For the gradient of an `UNDECOMPOSED` operator, where PyTorch cannot with symbolic sizes."""
    if DispatchKey.Meta not in operator.py_kernels:
        operator.py_impl(DispatchKey.Meta)(like)


def counted(change: Callable[[], AbstractContextManager[Any]]) -> Callable[[], AbstractContextManager[None]]:
    """A change to the whole process, which lasts from the first thread's entry to the last one's exit."""
    lock, undo, users = threading.RLock(), ExitStack(), 0

    @contextmanager
    def entered() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(change())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return entered


def replaced(owner: object, name: str, value: object) -> Callable[[], AbstractContextManager[None]]:
    # Each compiled call enters these, and `patch.object` is slow.
    def change() -> ExitStack:
        undo = ExitStack()
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
        return undo

    return counted(change)


without_fused_transformers = replaced(torch.backends.mha, "_is_fastpath_enabled", False)


@counted
@contextmanager
def device_independent() -> Iterator[None]:
    with ExitStack() as undo:
        for name in ("cudnn", "mkldnn"):
            backend, enable = getattr(torch.backends, name), getattr(torch._C, f"_set_{name}_enabled")
            undo.callback(enable, backend.enabled)
            enable(False)
            # Many scripts switch it on themselves.
            undo.enter_context(patch.object(torch._C, enable.__name__, lambda _: None))
            undo.enter_context(patch.object(vars(type(backend))["enabled"], "setter", lambda _: None))
        undo.enter_context(torch.backends.opt_einsum.flags(enabled=False))
        undo.enter_context(without_fused_transformers())
        # Optimizers default to their `foreach` form only on a GPU.
        devices = torch.utils._foreach_utils._get_foreach_kernels_supported_devices()
        optimizers = sys.modules["torch.optim.optimizer"]
        undo.enter_context(
            patch.object(optimizers, "_get_foreach_kernels_supported_devices", lambda: [*devices, "cpu"])
        )

        # A compiled graph keeps this check as it keeps an assertion, without a token to order it.
        undo.enter_context(patch.object(singleton.find(_CHECK_ERRORS.name()).effect, "_effect", None))

        library = torch.library.Library("aten", "IMPL")
        undo.callback(library._destroy)
        for operator, function in (OVERRIDES | _AUTOGRAD_KERNELS).items():
            for key in ["AutogradCPU", *["AutogradCUDA"] * torch.backends.cuda.is_built()]:
                library.impl(operator, function, key)
        for operator in [*OVERRIDES, *UNDECOMPOSED]:
            # `torch.compile` and inference mode go by these tables of Python kernels.
            kernels = operator.py_kernels.copy()
            kernels.pop(DispatchKey.Autograd, None)
            kernels.pop(DispatchKey.CompositeImplicitAutograd, None)
            if operator in OVERRIDES:
                kernels[DispatchKey.CompositeImplicitAutograd] = OVERRIDES[operator]
            undo.callback(operator._dispatch_cache.clear)
            undo.enter_context(patch.dict(operator.py_kernels, kernels, clear=True))
            operator._dispatch_cache.clear()
        yield
