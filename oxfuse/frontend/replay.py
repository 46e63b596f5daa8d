"""Records a finished graph into the trace, for other arguments. `vmap` and gradients are built on it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from oxfuse import ops
from oxfuse.frontend.trace_builder import replayed_origin
from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.dims import Dim, Expr, Shape
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.sizes import Guard
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays
from oxfuse.ops.recording import CustomVjp, note_custom_vjp


class Replay:
    """One pass over one graph. Its symbols take the sizes of the new values, and its custom VJPs stay."""

    def __init__(
        self, vjps: Mapping[Value, CustomVjp] | None = None, sizes: Mapping[str, Dim] | None = None
    ) -> None:
        """`vjps` are those of the trace, unless the graph comes from elsewhere."""
        self.vjps = ops.recorder().custom_vjps if vjps is None else vjps
        self.sizes = dict(sizes or {})
        self.values: dict[Value, Array] = {}

    def __call__(self, graph: Graph, arguments: Sequence[Array]) -> Arrays:
        """A body's carriers of symbols need no arguments."""
        for old, new in zip(graph.arguments, arguments):
            self._bind(old, new, dims.symbols(old.shape))
        self.values.update({x: ops.constant(x.weight) for x in graph.constants if x.weight is not None})
        later = {name for node in graph.nodes for name in node.new_symbols}
        token = replayed_origin.set(None)
        try:
            self._require(graph, [guard for guard in graph.guards if later.isdisjoint(dims.symbols(guard))])
            for node in graph.nodes:
                replayed_origin.set(node.origin)
                for old, new in zip(node.outputs, self.node(node), strict=True):
                    # A custom VJP needs a value of its own, which a short cut may not have made.
                    self._bind(
                        old, ops.reshape(new, new.shape) if old in self.vjps else new, node.new_symbols
                    )
            self._require(graph, [guard for guard in graph.guards if later & dims.symbols(guard)])
        finally:
            replayed_origin.reset(token)
        for result in (y for node in graph.nodes for y in node.outputs):
            if (vjp := self.vjps.get(result)) and result is vjp.results[0]:
                self.custom_vjp(vjp)
        return self.arrays(graph.results)

    def arrays(self, values: Sequence[Value]) -> Arrays:
        return [self.values[x] for x in values]

    def shape_of(self, old: Value) -> Shape:
        """The shape that the old value's has become."""
        return self.values[old].shape

    def sized(self, attribute: Any) -> Any:
        """With the new sizes."""
        if type(attribute) is tuple:
            return tuple(map(self.sized, attribute))
        return dims.substitute(attribute, self.sizes) if isinstance(attribute, Expr) else attribute

    def settings(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return (
            {name: self.sized(each) for name, each in attributes.items()} if self.sizes else dict(attributes)
        )

    def node(self, node: Node) -> Sequence[Array]:
        operands = self.arrays(node.inputs)
        if node.op == "loop":
            return self._loop(node, *operands)
        if node.op == "branch":
            bodies = [partial(self._body, body, operands[1:]) for body in node.bodies]
            if (known := ops.known_numbers(operands[0])) is not None:
                return bodies[0 if known else 1]()
            return control.branch(operands[0], *bodies) or ()
        if node.op == "measure" and (size := ops.known_dims(operands[0])) and not dims.is_intricate(size[0]):
            return [ops.zeros((size[0], 0), node.output.dtype)]
        if not node.new_symbols:
            return ops.emit_all(node.op, *operands, **self.settings(node.attributes))
        names = tuple(f"{ops.fresh_symbol()}:{i}" for i in range(len(node.new_symbols)))
        self.sizes.update(zip(node.new_symbols, map(dims.symbol, names)))
        return ops.emit_all(node.op, *operands, **self.settings(node.attributes) | {"symbols": names})

    def custom_vjp(self, vjp: CustomVjp) -> None:
        # What a reader has pruned from a graph did not affect the result.
        operands = [self.values.get(x) for x in vjp.operands]
        given = [
            ops.zeros(self.sized(x.shape), x.dtype) if y is None else y
            for x, y in zip(vjp.operands, operands)
        ]
        note_custom_vjp(vjp.name, self.arrays(vjp.results), given, self.settings(vjp.settings))

    def _body(self, body: Graph, arguments: Sequence[Array]) -> Arrays:
        return Replay(self.vjps, self.sizes)(body, arguments)

    def _loop(self, node: Node, count: Array, condition: Array, *operands: Array) -> Arrays:
        n = carry_count(node)

        def step(number: Array, carries: Arrays) -> tuple[Array, Arrays, Arrays]:
            go_on, *results = self._body(node.bodies[0], [number, *carries, *operands[n:]])
            return go_on, results[:n], results[n:]

        last, stacked = control.loop(step, count, condition, operands[:n])
        return [*last, *stacked]

    def _bind(self, old: Value, new: Array, symbols: Sequence[str] | frozenset[str]) -> None:
        self.values[old] = new
        for dim, size in zip(old.shape, self.shape_of(old)) if symbols else ():
            if (name := dims.symbol_name(dim)) is not None and name in symbols:
                self.sizes[name] = size

    def _require(self, graph: Graph, guards: Sequence[Guard]) -> None:
        for guard in guards:
            replayed_origin.set((message := graph.guards[guard]).origin)
            ops.require(
                self.sized(guard.left), guard.relation, self.sized(guard.right), message.problem.__str__
            )
