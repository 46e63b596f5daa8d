"""Tables that depend only on sizes, such as roots of unity. Each is computed once, as a constant."""

import functools
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from oxfuse.errors import OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Value
from oxfuse.graph.rewrite import prune
from oxfuse.graph.sizes import STATIC
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder, constant, recorder
from oxfuse.weights.store import Weight

# Of all the nodes together, which NumPy computes in about a tenth of a second.
_MAX_ELEMENTS = 1 << 24

# Each stays as long as a graph holds it.
_known: WeakValueDictionary[Hashable, Weight] = WeakValueDictionary()


def table(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compute a function of sizes while recording. If they are symbolic or large, it is recorded as usual."""

    @functools.wraps(function)
    def wrapper(*sizes: Dim) -> Array:
        recorded, key = recorder().recorded, (function, sizes, recorder().evaluate_tables)
        if key not in recorded:
            weight = _known.get(key) or _computed(function, sizes)
            if weight is not None:
                _known[key] = weight
                recorder().tables.add(weight)
            recorded[key] = function(*sizes) if weight is None else constant(weight)
        result: Array = recorded[key]
        return result

    return wrapper


def _computed(function: Callable[..., Array], sizes: Shape) -> Weight | None:
    if not dims.is_static(sizes):
        return None
    outer = recorder()
    inner = Recorder(outer.builder.limits, outer.evaluate_tables)
    inner.tables = outer.tables
    with inner.recording(outer.builder.origin):
        graph = prune(inner.builder.finish([function(*sizes).value], ["table"]))
    if STATIC[dims.total(dims.product(value.shape) for value in graph.values)] > _MAX_ELEMENTS:
        return None
    contents: dict[Value, Data] = {x: x.weight.array() for x in graph.constants if x.weight}
    for node in graph.nodes:
        try:
            results = outer.evaluate_tables(node, [contents[x] for x in node.inputs])
        except OxfuseError:
            return None  # The evaluator leaves this node to the run.
        contents.update(zip(node.outputs, results))
    return Weight.of(contents[graph.results[0]].copy())
