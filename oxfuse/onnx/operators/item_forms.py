"""The type and rank that the tensors of a sequence share.

An item of unknown form is a box, and all that is computed from it waits in a `deferred` node. That is slow
if it happens in each iteration, so a loop asks once, before it starts, about the sequences that it reads.
"""

from collections import defaultdict
from collections.abc import Callable, Container
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from oxfuse import ops
from oxfuse.graph.boxes import form_of, is_sequence
from oxfuse.graph.dtypes import OBJECT, DType, as_dtype
from oxfuse.graph.model import Value
from oxfuse.onnx.operators.questions import ask, next_answer
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import BOX, OpenType, on_host
from oxfuse.ops.control import Arrays

_QUESTION = "the type and rank of a sequence's tensors"


class _Loop(NamedTuple):
    """Sequences go by the place where they are read, since the loop may read others when it is resumed."""

    outer: Container[Value]
    read: dict[str, set[Value]]
    types: dict[str, OpenType]


_loop: ContextVar[_Loop | None] = ContextVar("loop", default=None)


def item_type(sequence: Array, operand: int = 0) -> OpenType:
    """For that operand of the operator in hand."""
    if (loop := _loop.get()) is None:
        return BOX
    place = ".".join(map(str, (*ops.recorder().position, operand)))
    loop.read[place].add(sequence.value)
    return loop.types.get(place, BOX) if sequence.value in loop.outer else BOX


def knowing_item_forms(record_loop: Callable[[], Arrays]) -> Arrays:
    if _loop.get() is not None:
        return record_loop()  # The loop around this one asks.
    loop, answer = _Loop(ops.recorder().builder.producers, defaultdict(set), {}), next_answer()
    if answer is not None and answer.dtype == OBJECT:
        for place, name, rank in map(str.split, filter(None, ask(ops.constant(answer), _QUESTION))):
            loop.types[place] = as_dtype(name), (None,) * int(rank)
    token = _loop.set(loop)
    try:
        results = record_loop()
    finally:
        _loop.reset(token)
    asked = {place: x for place, (x, *others) in loop.read.items() if x in loop.outer and not others}
    if asked and answer is None:
        sequences = map(Array, asked.values())
        ask(
            on_host(_described, *sequences, settings=(tuple(asked),), result=(OBJECT, (len(asked),))),
            _QUESTION,
        )
    return results


def _described(*operands: Any) -> list[str]:
    """For each sequence and its place: that, and the type and rank if its tensors agree in them."""
    *sequences, places = operands
    answers = []
    for items, place in zip(sequences, places):
        forms = set(map(form_of, items)) if is_sequence(items) else set()
        form = forms.pop() if len(forms) == 1 else None
        answers.append("" if form is None else f"{place} {_name(form[0])} {form[1]}")
    return answers


@cache
def _name(dtype: DType) -> str:
    """NumPy takes microseconds to spell one."""
    return dtype.name
