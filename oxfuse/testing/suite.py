"""The table of checks, and the one call that runs them all."""

from collections.abc import Callable
from functools import partial
from typing import Any

from oxfuse.backends.protocol import Backend
from oxfuse.testing.checks import (
    attention,
    convolution,
    elementwise,
    encodings,
    factorizations,
    interface,
    invariance,
    loops,
    matmul,
    movement,
    quantization,
    reductions,
    searching,
    trees,
)
from oxfuse.testing.target import Target, Work, targets

EXAMPLES = 100
_PREFIX = "check_"
_MODULES = (
    interface,
    elementwise,
    matmul,
    attention,
    encodings,
    reductions,
    movement,
    searching,
    trees,
    convolution,
    quantization,
    loops,
    factorizations,
    invariance,
)


def contract_checks(examples: int = EXAMPLES, seed: int = 0) -> dict[str, Callable[[Target], None]]:
    """Every check by name. Each takes a `Target`, and raises if the target breaks the contract.

    The last one runs `examples` random graphs, drawn from `seed`.
    """
    checks = {
        name.removeprefix(_PREFIX): check
        for module in _MODULES
        for name, check in vars(module).items()
        if name.startswith(_PREFIX)
    }
    return checks | {"random_graphs": partial(_check_random_graphs, examples=examples, seed=seed)}


def check_backend(backend: str | Backend, *, examples: int = EXAMPLES, seed: int = 0, **options: Any) -> Work:
    """Run the whole suite on each instruction set of a backend, and say how much it ran itself.

    `options` go to `oxfuse.compile`. The first check that fails raises an AssertionError.
    """
    work = Work()
    for target in targets(backend, **options):
        if reason := target.unavailable_reason():
            raise AssertionError(f"`{target.name}` is unavailable: {reason}")
        target.work = work
        for name, check in contract_checks(examples, seed).items():
            try:
                check(target)
            except Exception as error:
                raise AssertionError(f"`{target.name}` fails the check `{name}`: {error}") from error
    return work


def _check_random_graphs(target: Target, examples: int, seed: int) -> None:
    if examples:
        from oxfuse.testing.fuzz.search import search  # It imports Hypothesis, which is optional.

        search(target, examples, seed)
