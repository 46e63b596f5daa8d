"""Runs one graph of AOTAutograd's. It is compiled at the first call, which shows layouts and weights."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from oxfuse.backends.executable import BINDING_CACHE_SIZE
from oxfuse.errors import OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import BOOL
from oxfuse.graph.model import Origin
from oxfuse.graph.sizes import Sizes
from oxfuse.torch import fx, modes
from oxfuse.torch.packing import Weights
from oxfuse.torch.programs import Program, finished, new_input, recording
from oxfuse.torch.tensors import Layout, dense_strides, layout_of


class Compiled:
    def __init__(self, module: GraphModule, weights: Sequence[int], options: Mapping[str, Any]) -> None:
        fx.check_rules(module)
        self._module, self._options, self._lock = module, options, threading.Lock()
        self._inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        self._weights = Weights([i for i in weights if not has_free_symbols(self._inputs[i])])
        self._sources = _sources(self._inputs)
        self._stays_symbolic = bool(self._sources)
        # AOTAutograd then passes one list, which is emptied to free what the backward pass has used.
        self._boxed_call = True

    def __call__(self, args: list[Any]) -> list[Any]:
        mode = modes.active()
        settings = *(mode.options if mode else ()), *self._options.items()
        values = {symbol: source(args) for symbol, source in self._sources.items()}
        with torch._C._DisableTorchDispatch():
            with self._lock:
                variant = self._variant(settings, values, args)
            outputs = variant.run(args, values)
        args.clear()
        return outputs

    def _variant(self, settings: Any, values: Mapping[sympy.Symbol, int], args: list[Any]) -> _Variant:
        """One for all sizes, or if some rule needs them as numbers, one for each."""
        packed = self._weights.packed(args)
        fed = [i for i, x in enumerate(args) if i not in packed.positions and isinstance(x, torch.Tensor)]
        layouts = tuple([(i, layout_of(args[i].shape, args[i].stride())) for i in fed])
        key = layouts, settings, torch.get_num_threads()
        build = partial(_Variant, self._module, args, dict(layouts), dict(settings))
        if self._stays_symbolic:
            try:
                return packed.cached(key, lambda: build({each: dims.symbol(each.name) for each in values}))
            except (OxfuseError, TypeError):
                self._stays_symbolic = False
        return packed.cached((key, *values.values()), lambda: build(values))


def _sources(inputs: Sequence[Any]) -> dict[sympy.Symbol, Callable[[list[Any]], int]]:
    """Where a call shows the value of each symbol."""
    found: dict[sympy.Symbol, Callable[[list[Any]], int]] = {}
    solved = found.copy()

    def note(size: Any, source: Callable[[list[Any]], int]) -> None:
        if not isinstance(size, torch.SymInt):
            return
        shift, rest = size.node.expr.as_coeff_Add()
        factor, symbol = rest.as_coeff_Mul()
        if size.node.expr.is_Symbol:
            found.setdefault(symbol, source)
        elif symbol.is_Symbol:  # A backward graph may see only `2 * n + 1`.
            solved.setdefault(symbol, lambda args: (source(args) - int(shift)) // int(factor))

    for i, x in enumerate(inputs):
        note(x, operator.itemgetter(i))
        if isinstance(x, torch.Tensor):
            for axis in range(x.ndim):
                note(x.shape[axis], lambda args, i=i, axis=axis: args[i].shape[axis])  # type: ignore[misc]
                note(x.stride(axis), lambda args, i=i, axis=axis: args[i].stride(axis))  # type: ignore[misc]
            note(x.storage_offset(), lambda args, i=i: args[i].storage_offset())  # type: ignore[misc]
    return solved | found


class _View(NamedTuple):
    """An output, in the memory of an argument or of one of the program's results."""

    of_argument: bool
    base: int
    shape: Shape
    strides: Shape
    offset: Dim


class _Variant:
    """A program for some layouts, settings and sizes. Arguments that have no layout are its constants."""

    def __init__(
        self,
        module: GraphModule,
        args: Sequence[Any],
        layouts: Mapping[int, Layout],
        options: Mapping[str, Any],
        values: Mapping[sympy.Symbol, Dim],
    ) -> None:
        symbols, placeholders = fx.Symbols(values), module.graph.find_nodes(op="placeholder")
        self._program, self._fed = Program(), list(layouts)
        # The size of an empty feed tells the graph each symbol.
        self._carried = [symbol for symbol, value in values.items() if isinstance(value, dims.Expr)]
        (returned,) = module.graph.output_node().args
        tensors = [x for x in returned if isinstance(x, Node) and isinstance(x.meta["val"], torch.Tensor)]
        bases = [base for base in dict.fromkeys(map(fx.base_of, tensors)) if base.op != "placeholder"]

        def argument(i: int, like: Any) -> Any:
            if not isinstance(like, torch.Tensor):
                return symbols.dim(like) if isinstance(like, torch.SymInt) else like
            if i in layouts:
                return self._program.tensor(symbols.shape(like.shape), like.dtype, layouts[i])
            return fx.constant(args[i])

        with recording(Origin()):
            inputs = [argument(i, node.meta["val"]) for i, node in enumerate(placeholders)]
            for symbol in self._carried:
                new_input((0, values[symbol]), BOOL)
            found = fx.recorded(module, inputs, symbols, self._program.key)
            assertions = [y for node, y in found.items() if node.target in fx.ASSERTIONS]
            graph = finished([_layout(base.meta["val"]).written(found[base]) for base in bases] + assertions)
        self._devices = [base.meta["val"].device for base in bases]
        self._computes = bool(bases or assertions)
        if self._computes:
            everywhere = [
                x.meta["val"].device
                for x in ((*bases, *placeholders) if bases else module.graph.nodes)
                if isinstance(x.meta.get("val"), torch.Tensor)
            ]
            self._program.compile(
                graph, next((x for x in everywhere if x.type != "cpu"), everywhere[0]), options
            )

        def output(node: Any) -> Any:
            if node not in tensors:
                return found[node] if isinstance(node, Node) else node
            base, like = fx.base_of(node), node.meta["val"]
            return _View(
                base.op == "placeholder",
                (placeholders if base.op == "placeholder" else bases).index(base),
                symbols.shape(like.shape),
                symbols.shape(like.stride()),
                symbols.dim(like.storage_offset()) - symbols.dim(base.meta["val"].storage_offset()),
            )

        self._outputs = lru_cache(BINDING_CACHE_SIZE)(partial(_at_sizes, list(map(output, returned))))
        # A program writes its results densely, where PyTorch may expect gaps.
        self._gapped = [
            (i, _layout(like), symbols.shape(like.shape), symbols.shape(like.stride()))
            for i, like in enumerate(base.meta["val"] for base in bases)
            if _hints(like.stride()) != dense_strides(_hints(like.shape), _hints(like.stride()))
        ]

    def run(self, args: Sequence[Any], values: Mapping[sympy.Symbol, int]) -> list[Any]:
        carriers = [np.empty((0, values[symbol]), BOOL) for symbol in self._carried]
        results = self._program.run([args[i] for i in self._fed], carriers) if self._computes else []
        results = [y if y.device == device else y.to(device) for y, device in zip(results, self._devices)]
        sizes = Sizes({symbol.name: values[symbol] for symbol in self._carried})
        for i, layout, shape, strides in self._gapped:
            dense, results[i] = (
                results[i],
                results[i].new_empty_strided(sizes.shape(shape), sizes.shape(strides)),
            )
            layout.stored(results[i]).copy_(layout._replace(order=()).stored(dense))

        def output(form: Any) -> Any:
            if type(form) is not _View:
                return form
            of_argument, number, shape, strides, offset = form
            base = (args if of_argument else results)[number]
            if not offset and base.shape == shape and base.stride() == strides:
                return base
            return base.as_strided(shape, strides, base.storage_offset() + offset)

        return list(map(output, self._outputs(sizes.key)))


def _at_sizes(forms: Sequence[Any], symbols: tuple[tuple[str, int], ...]) -> list[Any]:
    sizes = Sizes(dict(symbols))
    return [
        x._replace(shape=sizes.shape(x.shape), strides=sizes.shape(x.strides), offset=sizes[x.offset])
        if type(x) is _View
        else sizes[x]
        for x in forms
    ]


def _hints(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else size.node.hint for size in sizes)


def _layout(like: torch.Tensor) -> Layout:
    return layout_of(_hints(like.shape), _hints(like.stride()))
