"""Decides what becomes of each operator that eager PyTorch dispatches."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol, TypeAlias

import torch
from torch._C import DispatchKey

from oxfuse.torch.aten.table import DECOMPOSITIONS, NATIVE, Operator, entry, names_of, no_rule, rule_for
from oxfuse.torch.overrides import OVERRIDES
from oxfuse.torch.tensors import are_apart

aten = torch.ops.aten


class Mode(Protocol):
    """Operators that are called inside it come back here."""

    def compute(self, operator: Operator, args: Any, kwargs: Any, in_place: bool = False) -> Any: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, *_: object) -> Any: ...


Handler: TypeAlias = Callable[[Mode, tuple[Any, ...], dict[str, Any]], Any]

# A form with `out` may lack these arguments.
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory"}


@cache
def is_native(operator: Operator) -> bool:
    """Whether PyTorch's own kernel gives the same bits everywhere."""
    if not NATIVE.isdisjoint(names_of(operator)) or operator.namespace == "profiler":
        return True
    # Some libraries ask for their version through an operator when they are imported.
    if "Tensor" not in str(operator._schema).partition("(")[2]:
        return True
    if _is_composite(operator):
        return False
    found = rule_for(_functional(operator) or operator)
    return operator.is_view or torch.Tag.inplace_view in operator.tags or (found is not None and found.native)


@cache
def handler(operator: Operator) -> Handler:
    if operator in _SPECIAL:
        return partial(_SPECIAL[operator], operator)
    if isinstance(operator, torch._ops.HigherOrderOperator):
        return partial(_refused, operator)
    if function := OVERRIDES.get(operator):
        return partial(_decomposed, function)
    if is_native(operator):
        # PyTorch could not enlarge an `out` whose memory we have shared, and it would convert by itself.
        if any(each.is_out for each in operator._schema.arguments) and (functional := _functional(operator)):
            return partial(_mutating, operator, functional)
        return lambda mode, args, kwargs: operator(*args, **kwargs)
    # Autograd takes such an operator apart before it comes here, except in inference mode.
    if _is_composite(operator):
        return partial(_decomposed, partial(operator._op_dk, DispatchKey.CompositeImplicitAutograd))
    if rule_for(operator):
        return partial(_for_each if operator.name().startswith("aten::_foreach_") else _computed, operator)
    if operator._schema.is_mutable and (functional := _functional(operator)):
        first, *others = map(_is_written, operator._schema.arguments)
        if first and not any(others) and rule_for(functional) and len(functional._schema.returns) == 1:
            # The functional form may lack a default, as that of `bernoulli_` does.
            defaults = tuple(x.default_value for x in operator._schema.arguments if not x.kwarg_only)
            return partial(_in_place, functional, defaults, bool(operator._schema.returns))
        if has_rule(functional):
            return partial(_mutating, operator, functional)
    elif function := entry(DECOMPOSITIONS, operator):
        return partial(_decomposed, function)
    return partial(_refused, operator)


def has_rule(operator: Operator) -> bool:
    return getattr(handler(operator), "func", None) is not _refused


def _is_composite(operator: Operator) -> bool:
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    return bool(
        torch._C._dispatch_has_kernel(operator.name())
        and has(DispatchKey.CompositeImplicitAutograd)
        and not has(DispatchKey.CPU)
    )


def _refused(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    raise no_rule([operator])


def _computed(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    y = mode.compute(operator, args, kwargs)
    return y.pin_memory() if kwargs.get("pin_memory") else y


def _for_each(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    calls = _by_item(args) if _spans_devices(args[0]) else [args]
    return [y for call in calls for y in mode.compute(operator, call, kwargs)]


def _spans_devices(tensors: Any) -> bool:
    return type(tensors) is list and len({x.device for x in tensors}) > 1


def _by_item(args: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [tuple([x[i]] if type(x) is list else x for x in args) for i in range(len(args[0]))]


def _decomposed(function: Callable[..., Any], mode: Mode, args: Any, kwargs: Any) -> Any:
    with mode:
        return function(*args, **kwargs)


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


@cache
def _functional(operator: Operator) -> Operator | None:
    """The overload that returns what this one writes to its arguments."""

    def operands(each: Operator) -> list[tuple[str, str]]:
        given = (x for x in each._schema.arguments if not x.is_out and x.name not in _OF_THE_RESULT)
        return [(x.name, str(x.type)) for x in given]

    if not operator._schema.is_mutable:
        return None
    name = operator._schema.name.partition("::")[2]
    name = name.replace("__i", "__") if name.startswith("__i") else name.removesuffix("_")
    for candidate in (f"{name}_functional", name):
        packet = getattr(getattr(torch.ops, operator.namespace), candidate, None)
        for overload in packet.overloads() if packet else ():
            each = getattr(packet, overload)
            if not each._schema.is_mutable and operands(each) == operands(operator):
                return each
    return None


def _in_place(functional: Operator, defaults: Any, returns: bool, mode: Mode, args: Any, kwargs: Any) -> Any:
    for call in _in_turn(args + defaults[len(args) :]):
        _write(mode, call[0], mode.compute(functional, call, kwargs, in_place=True))
    return args[0] if returns else None


def _in_turn(args: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """A `foreach` call is split up where an item may see another's write, as with tied weights."""
    if type(args[0]) is not list or len(args[0]) < 2:
        return [args]
    lists = [x for x in args if type(x) is list]
    if any(len(x) != len(args[0]) for x in lists):
        raise RuntimeError("the lists of a foreach operator must have the same length")
    tensors = [x for each in lists for x in each if isinstance(x, torch.Tensor)]
    if any(x.layout is not torch.strided for x in tensors):
        return [args]
    return [args] if are_apart(tensors, len(args[0])) and not _spans_devices(args[0]) else _by_item(args)


def _mutating(operator: Operator, functional: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    """The functional form returns the operator's own results, and then what it writes to other arguments."""
    arguments = operator._schema.arguments
    given = dict(zip([each.name for each in arguments], args)) | kwargs
    outs = [given[each.name] for each in arguments if each.is_out]
    written = [given.get(each.name) for each in arguments if _is_written(each) and not each.is_out]
    kwargs = {name: x for name, x in kwargs.items() if not any(x is out for out in outs)}
    if len(outs) == 1:
        # A factory or a sum takes these from its `out`.
        wanted = {each.name for each in functional._schema.arguments if each.kwarg_only}
        kwargs |= {
            name: getattr(outs[0], name) for name in wanted & {"dtype", "device"} if not kwargs.get(name)
        }

    found = handler(functional)(mode, args, kwargs)
    results = list(found) if len(functional._schema.returns) > 1 else [found]
    own = results[: len(results) - len(written)]
    for target, y in zip(written, results[len(own) :]):
        _write(mode, target, y)
    for target, y in zip(outs, own):
        if isinstance(target, torch.Tensor) and target.shape != y.shape:
            _resize(aten.resize_.default, mode, (target, y.shape), {})
        _write(mode, target, y)
    returned = (outs or own or written)[: len(operator._schema.returns)]
    return tuple(returned) if len(returned) > 1 else returned[0] if returned else None


def _write(mode: Mode, target: Any, y: Any) -> None:
    if isinstance(target, list | tuple):
        for pair in zip(target, y):
            _write(mode, *pair)
        # Autograd does this itself only for single tensors.
        torch.autograd.graph.increment_version(target)
    elif target is not None and target is not y:
        if target.shape != y.shape:
            raise RuntimeError(f"output with shape {[*target.shape]} doesn't match the shape {[*y.shape]}")
        if target.dtype != y.dtype and not torch.can_cast(y.dtype, target.dtype):
            raise RuntimeError(f"result type {y.dtype} can't be cast to the output type {target.dtype}")
        _copy(aten.copy_.default, mode, (target, y), {})


def _converted(mode: Mode, x: Any, dtype: torch.dtype | None) -> Any:
    """A conversion is ours: out of range, PyTorch's depends on the processor."""
    if not isinstance(x, torch.Tensor) or dtype in (None, x.dtype) or x.is_meta:
        return x
    return mode.compute(aten._to_copy.default, (x,), {"dtype": dtype})


def _copy(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    target, source, *rest = args
    return operator(target, _converted(mode, source, target.dtype), *rest, **kwargs)


def _copy_each(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    targets, sources, *rest = args
    sources = [_converted(mode, x, target.dtype) for target, x in zip(targets, sources, strict=True)]
    return operator(targets, sources, *rest, **kwargs)


def _listing_factors(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    """The tensor of factors lies on the CPU, whatever the device."""
    return handler(operator.overloadpacket.ScalarList)(mode, (*args[:3], args[3].tolist()), kwargs)


def _to_copy(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    x = _converted(mode, args[0], kwargs.get("dtype"))
    moves = kwargs.get("device") not in (None, x.device) or kwargs.get("pin_memory")
    arranges = kwargs.get("memory_format") not in (None, torch.preserve_format)
    return operator(x, **kwargs) if x is args[0] or moves or arranges else x


def _resize(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    """PyTorch cannot enlarge memory that we have shared, so a tensor that has no views moves first."""
    x, wanted = args
    count = wanted.numel() if isinstance(wanted, torch.Tensor) else torch.Size(wanted).numel()
    storage = x.untyped_storage()
    if not storage.resizable() and (x.storage_offset() + count) * x.itemsize > storage.nbytes():
        if torch._C._storage_Use_Count(storage._cdata) > 2:  # More than the tensor and `storage`.
            raise RuntimeError("this tensor's memory is not resizable while it has views; clone it first")
        x.set_(storage.clone(), x.storage_offset(), x.shape, x.stride())
    return operator(*args, **kwargs)


def _cond(operator: Operator, mode: Mode, args: Any, kwargs: Any) -> Any:
    holds, then, otherwise, operands = args
    return _decomposed(then if holds else otherwise, mode, operands, {})


_SPECIAL = {
    torch.ops.higher_order.cond: _cond,
    aten.copy_.default: _copy,
    aten.fill_.Tensor: _copy,
    aten.fill.Tensor: _copy,
    aten.slice_scatter.default: _copy,
    aten.select_scatter.default: _copy,
    aten.diagonal_scatter.default: _copy,
    aten.as_strided_scatter.default: _copy,
    aten._foreach_copy_.default: _copy_each,
    aten._foreach_addcmul.Tensor: _listing_factors,
    aten._foreach_addcmul_.Tensor: _listing_factors,
    aten._foreach_addcdiv.Tensor: _listing_factors,
    aten._foreach_addcdiv_.Tensor: _listing_factors,
    aten._to_copy.default: _to_copy,
    aten.resize_.default: _resize,
    aten.resize_as_.default: _resize,
}
