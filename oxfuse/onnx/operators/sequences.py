"""Sequences and optionals. Both are boxes, except that an optional known to be present is its element.

While a sequence is known to hold just these tensors, operators work on that list and leave no
nodes. Otherwise they run on the host.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule, index_out_of_range
from oxfuse.graph.boxes import Items, is_sequence
from oxfuse.graph.dtypes import BOOL, INT64, Data
from oxfuse.onnx.operators.control import Body
from oxfuse.onnx.operators.item_forms import item_type, knowing_item_forms
from oxfuse.onnx.operators.operands import same_type, sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.ops.boxes import is_box, on_host
from oxfuse.ops.control import Arrays

# A longer split is made on the host, and not as a node for each piece.
_MAX_PIECES = 1024


def _sequence(items: Sequence[Array]) -> Array:
    if tensors := [x for x in items if not is_box(x)]:
        same_type(*tensors)
    sequence = on_host(_listed, *items)
    ops.recorder().evaluator.elements[sequence.value] = tuple(x.value for x in items)
    return sequence


def _known_items(sequence: Array) -> Arrays | None:
    values = ops.recorder().evaluator.elements.get(sequence.value)
    return None if values is None else [Array(value) for value in values]


def _edit(function: Any, sequence: Array, position: Array | None, *others: Array) -> Array:
    """Make another sequence: now if the items and the position are known, or else as the graph runs."""
    items, positions = _known_items(sequence), [] if position is None else [position]
    known = [ops.known_numbers(x) for x in positions]
    if items is None or any(x is None for x in known):
        return on_host(function, sequence, *others, *positions)
    return _sequence(function(items, *others, *known))


# What follows works on lists of arrays at run time, and on lists of Arrays while building.


def _listed(*items: Any) -> list[Any]:
    return list(items)


def _checked(items: object) -> Sequence[Any]:
    if not is_sequence(items):
        raise TypeRule("expected a sequence")
    return items


def _index(items: object, position: Data, room: int = 0) -> int:
    if position.size != 1 or position.dtype.kind != "i":
        raise TypeRule("a position in a sequence is one signed integer")
    index, size = int(position.item()), len(_checked(items))
    if not -size <= index < size + room:
        raise index_out_of_range(index, size)
    return index + size if index < 0 else index


def _at(items: Sequence[Any], position: Data) -> Any:
    return items[_index(items, position)]


def _inserted(items: object, item: Any, position: Data | None = None) -> Items:
    window = items if type(items) is Items else Items.of(_checked(items))
    return window.appended(item) if position is None else window.inserted(_index(window, position, 1), item)


def _erased(items: object, position: Data | None = None) -> Items:
    return Items.of(_checked(items)).erased(_index(items, np.array(-1) if position is None else position))


def _length(*sequences: object) -> int:
    """Of the first. The others are tensors, or sequences of that length."""
    length = len(_checked(sequences[0]))
    if any(is_sequence(other) and len(other) != length for other in sequences):
        raise ShapeRule("the sequences differ in length")
    return length


def _joined(items: object, axis: int, new_axis: int) -> Data:
    try:
        return (np.stack if new_axis else np.concatenate)(list(_checked(items)), axis, casting="no")
    except (ValueError, TypeError) as error:
        raise ShapeRule(f"cannot join the sequence: {error}") from None


def _piece_sizes(whole: int, split: Data) -> list[int]:
    if split.ndim:
        return [int(size) for size in split.flat]
    if (each := int(split)) < 1:
        raise InvalidAttribute(f"cannot split into pieces of {each}")
    return [each] * (whole // each) + [whole % each] * (whole % each > 0)


def _drops_axis(split: Data | None, keepdims: int) -> bool:
    """A split of 1 counts as none, as in ONNX Runtime. PyTorch's `unbind` relies on that."""
    return not keepdims and split is not None and split.tolist() == 1


def _pieces(x: Data, split: Data, axis: int, keepdims: int) -> list[Data]:
    counts = _piece_sizes(x.shape[axis], split)
    if sum(counts) != x.shape[axis] or min(counts, default=0) < 0:
        raise ShapeRule(f"cannot split a size of {x.shape[axis]} into {counts}")
    if _drops_axis(split, keepdims):
        rows = np.moveaxis(x, axis, 0)
        return [rows[i, ...] for i in range(len(counts))]
    before = (slice(None),) * axis
    return [x[*before, start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


def _mapped_item(operand: Any, position: Data) -> Any:
    return operand[position.item()] if is_sequence(operand) else operand


@operator("SequenceEmpty", since=11, boxes=True)
def sequence_empty(*, dtype: int = 1) -> Array:
    return _sequence([])


@operator("SequenceConstruct", since=11, boxes=True)
def sequence_construct(first: Array, *others: Array) -> Array:
    return _sequence([first, *others])


@operator("SequenceAt", since=11, boxes=True)
def sequence_at(input_sequence: Array, position: Array) -> Array:
    items = _known_items(input_sequence)
    if items is None or (known := ops.known_numbers(position)) is None:
        return on_host(_at, input_sequence, position, result=item_type(input_sequence))
    return items[_index(items, known)]


@operator("SequenceInsert", since=11, boxes=True)
def sequence_insert(input_sequence: Array, tensor: Array, position: Array | None = None) -> Array:
    return _edit(_inserted, input_sequence, position, tensor)


@operator("SequenceErase", since=11, boxes=True)
def sequence_erase(input_sequence: Array, position: Array | None = None) -> Array:
    return _edit(_erased, input_sequence, position)


@operator("SequenceLength", since=11, boxes=True)
def sequence_length(input_sequence: Array) -> Array:
    items = _known_items(input_sequence)
    return on_host(_length, input_sequence, result=(INT64, ())) if items is None else ops.asarray(len(items))


@operator("ConcatFromSequence", since=11, boxes=True)
def concat_from_sequence(input_sequence: Array, *, axis: int, new_axis: int = 0) -> Array:
    items = _known_items(input_sequence)
    if not items or any(map(is_box, items)):
        return on_host(_joined, input_sequence, settings=(axis, new_axis))
    return (ops.stack if new_axis else ops.concat)(items, axis=axis)


@operator("SplitToSequence", since=11)
def split_to_sequence(input: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Array:
    axis = normal_axis(axis, input.ndim)
    split = ops.asarray(1) if split is None else split
    whole, each = input.shape[axis], ops.known_numbers(split)
    if split.ndim and isinstance(split.size, int) and split.size <= _MAX_PIECES:
        counts = sizes(split, "split", count=split.size)
    elif each is not None and isinstance(whole, int) and whole <= _MAX_PIECES * int(each.max(initial=0)):
        counts = [*_piece_sizes(whole, each)]
    else:
        return on_host(_pieces, input, split, settings=(axis, keepdims))
    pieces = ops.split_sizes(input, counts, axis)
    return _sequence([ops.squeeze(x, axis) for x in pieces] if _drops_axis(each, keepdims) else pieces)


@operator("SequenceMap", since=17, boxes=True)
def sequence_map(input_sequence: Array, *others: Array, body: Body) -> Arrays:
    operands = [input_sequence, *others]
    if first := _known_items(input_sequence):
        columns = [_known_items(x) if is_box(x) else [x] * len(first) for x in operands]
        if all(column is not None and len(column) == len(first) for column in columns):
            rows = [body(*row) for row in zip(*filter(None, columns))]
            return [_sequence(column) for column in zip(*rows)]

    def step(number: Array, made: Arrays) -> tuple[bool, Arrays, Arrays]:
        row = [
            on_host(_mapped_item, x, number, result=item_type(x, k)) if is_box(x) else x
            for k, x in enumerate(operands)
        ]
        results = body(*row)
        return True, list(map(sequence_insert, made, results)), []

    count = on_host(_length, *operands, result=(INT64, ()))
    empty = [_sequence([]) for _ in body.outputs]
    return knowing_item_forms(lambda: control.loop(step, count, ops.asarray(True), empty)[0])


def _nothing() -> None:
    return None


def _is_present(contents: object) -> bool:
    return contents is not None


def _element(contents: object) -> object:
    if contents is None:
        raise TypeRule("the optional is empty")
    return contents


def _may_be_empty(x: Array) -> bool:
    return is_box(x) and _known_items(x) is None


@operator("Optional", since=15, boxes=True)
def optional(input: Array | None = None, *, type: object = None) -> Array:
    return on_host(_nothing) if input is None else input


@operator("OptionalHasElement", since=15, boxes=True)
def optional_has_element(input: Array | None = None) -> Array:
    if input is None or not _may_be_empty(input):
        return ops.asarray(input is not None)
    return on_host(_is_present, input, result=(BOOL, ()))


@operator("OptionalGetElement", since=15, boxes=True)
def optional_get_element(input: Array) -> Array:
    return on_host(_element, input) if _may_be_empty(input) else input
