"""Values that live on the host: sequences, maps, optionals and tensors of unknown rank.

Each is an Array whose dtype is HOST (see `oxfuse.graph.boxes`), and `on_host` is the way in and
out. `on_host(to_dicts, scores, settings=(labels,))` returns a box, which the caller of the model
receives as whatever `to_dicts(scores, labels)` returned. `on_host(to_row, features,
result=(FLOAT32, (1, 8)))` turns a box into a tensor. An ONNX operator that takes a box is
registered with `boxes=True`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import HOST, DType
from oxfuse.graph.model import FrozenDict, Node
from oxfuse.ops.array import Array
from oxfuse.ops.recording import emit, fresh_symbol

# A type in which None stands for a size that data decides.
OpenType: TypeAlias = tuple[DType, Sequence[Dim | None]]
BOX: OpenType = (HOST, ())


def is_box(x: Array) -> bool:
    return x.dtype == HOST


def result_types(types: Iterable[OpenType]) -> dict[str, Any]:
    """The attributes `types` and `symbols` of the next node, with a new symbol for each open size."""
    symbols: list[str] = []

    def new() -> Dim:
        symbols.append(f"{fresh_symbol()}:{len(symbols)}")
        return dims.symbol(symbols[-1])

    closed = tuple((dtype, tuple(new() if dim is None else dim for dim in shape)) for dtype, shape in types)
    return {"types": closed, "symbols": tuple(symbols)}


def on_host(
    function: Callable[..., Any],
    *operands: Array,
    settings: tuple[Hashable, ...] = (),
    result: OpenType = BOX,
) -> Array:
    """`function(*operands, *settings)`, called as the graph runs, with each box replaced by its contents.

    The function is defined at the top of a module, does no float arithmetic and changes no operand.
    """
    return emit("host", *operands, function=function, settings=settings, **result_types([result]))


def _same(contents: object) -> object:
    return contents


# The attributes of the `host` node that puts its operand in a box.
BOXING = FrozenDict(function=_same, settings=(), types=(BOX,), symbols=())


def boxed(x: Array) -> Array:
    return x if is_box(x) else emit("host", x, **BOXING)


def is_unboxing(node: Node) -> bool:
    return node.attributes.get("function") is _same and node.output.dtype != HOST


def unboxed(x: Array, dtype: DType, rank: int) -> Array:
    """The tensor in a box, which is known to have this type and rank."""
    return on_host(_same, x, result=(dtype, (None,) * rank))
