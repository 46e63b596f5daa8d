#!/usr/bin/env python3
"""Compares `oxfuse.torch.exact()` with PyTorch on its own OpInfo samples, forwards and backwards.

    scripts/check_opinfo.py [PATTERN ...] [--samples N] [--dtype NAME]
                            [--compiled [dynamic] | --forms | --errors] [--cuda]

It needs expecttest. An operator agrees, lacks a rule, or differs. Unless `KNOWN` says why it differs,
the script exits with 1.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from functorch.compile import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

from oxfuse import digest
from oxfuse.errors import TypeRule, UnsupportedOperator
from oxfuse.torch import exact
from oxfuse.torch.compiler import aot_settings

# Their elements are random or arbitrary, so only types and shapes are compared.
UNEQUAL = re.compile(
    r"(new_)?empty|resize|rand|normal|uniform|bernoulli|multinomial|cauchy|exponential|geometric|log_normal"
    r"|.*dropout|.*rrelu|.*fractional_max_pool|.*_lowrank"
)
# By an operator's name and the type, why it may differ.
KNOWN = {
    r"linalg.eig(vals)? ": "oxfuse sorts eigenvalues, and PyTorch leaves them in LAPACK's order",
    r".*grid_sample.* b?float16": "PyTorch computes coordinates in the narrow type",
    r"(topk|kthvalue|mode|m?sort|argsort) ": "among equal elements, PyTorch's order is arbitrary",
    r"histc b?float16": "PyTorch finds the bin in the narrow type",
    r"igammac? float64": "PyTorch's has only 8 digits",
    r"_?native_batch_norm(_legit)? ": "in evaluation, the saved statistics depend on the device",
    r"chalf ": "oxfuse lacks complex32",
}
TOLERANCES = {torch.float64: 1e-7, torch.complex128: 1e-7, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def is_tensor(x: Any) -> bool:
    return isinstance(x, torch.Tensor)


def outcome(function: Callable[..., Any], sample: SampleInput, compiled: str | None = None) -> list[Any]:
    """The results, and then the gradients of a fixed mixture of them."""
    leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [x for x in leaves if is_tensor(x)]

    def call(*tensors: torch.Tensor) -> list[Any]:
        given = iter(tensors)
        args, kwargs = tree_unflatten([next(given) if is_tensor(x) else x for x in leaves], structure)
        return tree_leaves(sample.output_process_fn_grad(function(*args, **kwargs)))

    run = aot_function(call, dynamic=compiled == "dynamic", **aot_settings({})) if compiled else call
    results = run(*tensors)
    inputs, outputs = ([x for x in each if is_tensor(x) and x.requires_grad] for each in (tensors, results))
    if not (inputs and outputs):
        return results
    mixtures = [((torch.arange(y.numel()) % 7 - 2.5) / 4).reshape(y.shape).to(y) for y in outputs]
    return [*results, *torch.autograd.grad(outputs, inputs, mixtures, allow_unused=True)]


def compare(found: Any, expected: Any, tolerance: float | None) -> None:
    """A tolerance is relative to the largest element. Without one, only types and shapes count."""
    if not (is_tensor(found) and is_tensor(expected)):
        zeros = [x for x in (found, expected) if is_tensor(x) and not x.any()]
        if not (zeros and (found is None or expected is None)):
            torch.testing.assert_close(found, expected, equal_nan=True)
    elif tolerance is None:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), "the types or shapes differ"
    else:
        inexact = expected.is_floating_point() or expected.is_complex()
        sizes = expected.abs().nan_to_num(0, 0, 0) if inexact and expected.numel() else torch.zeros(())
        slack = tolerance * max(float(sizes.max()), 1) if inexact else 0
        torch.testing.assert_close(found, expected, rtol=0, atol=slack, equal_nan=True)


def other_forms(info: OpInfo) -> list[Callable[..., Any]]:
    def in_place(x: Any, *args: Any, **kwargs: Any) -> Any:
        return info.inplace_variant(x := x.clone(), *args, **kwargs), x

    def with_out(*args: Any, **kwargs: Any) -> Any:
        out = tree_map_only(torch.Tensor, lambda y: y.new_empty(0), info(*args, **kwargs))
        return info(*args, **kwargs, out=out), out

    return [in_place] * bool(info.inplace_variant) + [with_out] * info.supports_out


def on_gpu(sample: SampleInput) -> SampleInput:
    def moved(x: Any) -> Any:
        if is_tensor(x):
            y = x.detach().cuda()
            if x.layout is torch.strided and not x.is_conj():
                y.set_(x.untyped_storage().cuda(), x.storage_offset(), x.shape, x.stride())
            return y.requires_grad_(x.requires_grad)
        return "cuda" if isinstance(x, str | torch.device) and str(x) == "cpu" else x

    first, args, kwargs = tree_map(moved, (sample.input, sample.args, sample.kwargs))
    return SampleInput(first, args=args, kwargs=kwargs, output_process_fn_grad=sample.output_process_fn_grad)


def check_on_gpu(info: OpInfo, sample: SampleInput, options: argparse.Namespace) -> None:
    def digests(function: Callable[..., Any], sample: SampleInput) -> list[Any]:
        torch.manual_seed(0)
        with exact(), torch.no_grad() if options.forms else nullcontext():
            found = outcome(function, sample, options.compiled)
        compared = not re.match(r"(new_)?empty|resize", info.name)
        return [(y.dtype, y.shape, compared and digest(y)) if is_tensor(y) else y for y in found]

    for function in other_forms(info) if options.forms else [info]:
        moved = on_gpu(sample)
        try:
            expected = digests(function, sample)
        except Exception:
            continue  # The run without `--cuda` accounts for it.
        try:
            found = digests(function, moved)
        except RuntimeError as error:
            if "to be on cpu" in str(error):
                continue
            raise
        assert found == expected, "the bits are not those of the CPU"


def check(info: OpInfo, sample: SampleInput, dtype: torch.dtype, options: argparse.Namespace) -> None:
    dropout = sample.args[9] if "multi_head" in info.name else sample.kwargs.get("dropout_p")
    random = UNEQUAL.match(info.name) or dropout
    tolerance = None if random else TOLERANCES.get(dtype, 1e-4)
    for function in other_forms(info) if options.forms else [info]:
        with torch.no_grad() if options.forms else nullcontext():
            try:
                expected = outcome(function, sample)
            except Exception:
                continue  # PyTorch refuses this sample itself.
            with exact():
                found = outcome(function, sample)
                again = outcome(function, sample, options.compiled) if options.compiled else found
        for ours, theirs, compiled in zip(found, expected, again, strict=True):
            compare(ours, theirs, tolerance)
            compare(compiled, ours, tolerance and (tolerance if ours is None else 0))


def verdict(info: OpInfo, dtype: torch.dtype, options: argparse.Namespace) -> tuple[str, str]:
    torch.manual_seed(0)
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=differentiable))
    lacking = ""
    step = -(-len(samples) // options.samples) or 1
    for sample in samples[step // 2 :: step]:
        try:
            check_on_gpu(info, sample, options) if options.cuda else check(info, sample, dtype, options)
        except UnsupportedOperator as error:
            lacking = ", ".join(error.operators) or error.message
        except Exception as error:
            if options.debug:
                raise
            name = f"{info.full_name} {options.dtype}"
            reasons = [reason for pattern, reason in KNOWN.items() if re.match(pattern, name)]
            if reasons and not options.cuda and isinstance(error, AssertionError | TypeRule):
                return "differs for a known reason", reasons[0]
            return (
                "differs",
                f"{type(error).__name__}: {' '.join(str(error).split())[:200]} | {sample.summary()[:250]}",
            )
    return ("lacks a rule", lacking) if lacking else ("agrees", "")


def accepts(info: OpInfo, sample: SampleInput, mode: AbstractContextManager[None]) -> bool:
    with suppress(Exception), mode:
        info(sample.input, *sample.args, **sample.kwargs)
        return True
    return False


def refusals(info: OpInfo) -> tuple[str, str]:
    """What PyTorch refuses must give no result."""
    missed = []
    for bad in info.error_inputs("cpu") if info.error_inputs_func else ():
        sample = bad.sample_input
        # `out` of another type, or that overlaps an operand, gets the right result here.
        if (
            "out" not in sample.kwargs
            and accepts(info, sample, exact())
            and not accepts(info, sample, nullcontext())
        ):
            missed.append(sample.summary()[:250])
    return ("differs", f"it accepts {missed}") if missed else ("agrees", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="regular expressions for OpInfo's names")
    parser.add_argument("--samples", type=int, default=10**6, help="at most so many for each operator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument(
        "--compiled",
        nargs="?",
        const="static",
        choices=["static", "dynamic"],
        help="a compiled graph must give the same bits",
    )
    parser.add_argument("--forms", action="store_true", help="check the forms in place and with `out`")
    parser.add_argument("--errors", action="store_true", help="check the samples that must be refused")
    parser.add_argument("--cuda", action="store_true", help="CUDA tensors must get the bits of the CPU's")
    parser.add_argument("--debug", action="store_true", help="stop with a traceback at a difference")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    dtype, counts = getattr(torch, options.dtype), Counter[str]()
    for info in op_db:
        chosen = any(re.search(pattern, info.full_name) for pattern in options.patterns or [""])
        if chosen and dtype in info.supported_dtypes("cpu"):
            kind, detail = refusals(info) if options.errors else verdict(info, dtype, options)
            counts[kind] += 1
            if detail:
                print(f"{info.full_name} {kind}: {detail}", flush=True)
    print(f"Of {counts.total()} operators:", ", ".join(f"{kind} {count}" for kind, count in counts.items()))
    return bool(counts["differs"])


if __name__ == "__main__":
    sys.exit(main())
