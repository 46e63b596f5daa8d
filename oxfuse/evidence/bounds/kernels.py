"""Computes on the ends of intervals with the cpu backend, whose bits are the same on every machine."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.frontend.trace import trace
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOAT64, Data, DType
from oxfuse.graph.model import FrozenDict
from oxfuse.graph.spec import Spec
from oxfuse.passes.tuning import UNLIMITED
from oxfuse.runtime.api import compile
from oxfuse.runtime.model import Model

_CACHE_SIZE = 32


def primitive(op: str, *operands: Data, **attributes: Any) -> Data:
    types = tuple((x.shape, x.dtype) for x in operands)
    result: Data = _compiled(op, types, FrozenDict(attributes)).run(list(map(np.asarray, operands)))[0]
    return result


@lru_cache(_CACHE_SIZE)
def _compiled(
    op: str, types: tuple[tuple[tuple[int, ...], DType], ...], attributes: FrozenDict[str, Any]
) -> Model:
    builder = Builder(UNLIMITED)
    inputs = [builder.input(Spec(shape, dtype, f"x{i}")) for i, (shape, dtype) in enumerate(types)]
    return compile(builder.finish(builder.emit(op, *inputs, **attributes).outputs, ["y"]), picklable=False)


def function(name: str, x: Data) -> Data:
    """A function of float64, within the 2 ulp of rule 7."""
    result: Data = _function(name).run([np.ravel(x)])[0]
    return result.reshape(np.shape(x))


@cache
def _function(name: str) -> Model:
    return compile(trace(getattr(ops, name), Spec(("n",), FLOAT64)), picklable=False)
