"""The `foreach` operators, from the rules for single tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from oxfuse import ops
from oxfuse.ops.array import Array
from oxfuse.torch.aten import activations, creation, gamma, reductions  # noqa: F401
from oxfuse.torch.aten.table import RULES, Result, Rule, Scalar, computing_type, rule


class _ForEach(Rule):
    """A list has an item for each call of the rule, and any other argument serves them all."""

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> list[Array]:
        given = {"alpha": 1} if "alpha" in self.parameters else {}
        given |= dict(zip(self.parameters, args)) | dict(kwargs)
        return [
            Rule.__call__(
                self,
                (),
                {name: x[i] if isinstance(x, list | tuple) else x for name, x in given.items()},
                each,
            )
            for i, each in enumerate(result)
        ]


def _for_each(name: str, single: str) -> None:
    RULES[f"_foreach_{name}"] = _ForEach(**vars(RULES[single]))


for _name, _rule in list(RULES.items()):
    if _rule.pointwise and hasattr(torch.ops.aten, f"_foreach_{_name}"):
        _for_each(_name, _name)
for _name in ("abs", "clone", "zero", "copy"):
    _for_each(_name, _name)
_for_each("max", "max.default")
_for_each("pow.Scalar", "pow.Tensor_Scalar")
_for_each("pow.ScalarList", "pow.Tensor_Scalar")


@rule("_foreach_norm")
def norms(tensors: Sequence[Array], order: Scalar, dtype: Any, result: Sequence[Result]) -> list[Array]:
    return [reductions.vector_norm(x, order, result=each) for x, each in zip(tensors, result)]


@rule("_foreach_powsum")
def sums_of_powers(
    tensors: Sequence[Array], order: Scalar, dtype: Any, result: Sequence[Result]
) -> list[Array]:
    sizes = (
        abs(ops.astype(x, ops.result_type(x, computing_type(each.dtype)))) for x, each in zip(tensors, result)
    )
    return [ops.sum(x**order) for x in sizes]
