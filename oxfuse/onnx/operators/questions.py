"""How an operator asks for what is known only at run time.

It raises one of these errors. The reader of a model then calls the operator again as the graph
runs, this time with the answer (see `oxfuse.onnx.scopes`). For the builder they are plain errors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from oxfuse import ops
from oxfuse.errors import TypeRule, UnsupportedOperator
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Value
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import is_box

# The answers to the operator's questions, in the order it asks them, and what it has asked about.
_dialogue: ContextVar[tuple[Sequence[Data], list[Value]]] = ContextVar("dialogue")


class Undecided(UnsupportedOperator):
    """The contents of the `operand` are needed."""

    operand: Array


class StillBoxed(TypeRule):
    """A tensor is needed, and the operand is a box."""


@contextmanager
def answering(answers: Sequence[Data]) -> Iterator[None]:
    asked: list[Value] = []
    token = _dialogue.set((answers, asked))
    try:
        yield
    finally:
        _dialogue.reset(token)
    # Only now, or an operator that is called again would not ask the same questions.
    for value, answer in zip(asked, answers):
        ops.recorder().assume(value, answer)


def ask(x: Array, what: str) -> Data:
    answers, asked = _dialogue.get(((), []))
    if len(asked) == len(answers):
        raise Undecided(f"{what} must be known when the graph is built", operators=(), operand=x)
    asked.append(x.value)
    return answers[len(asked) - 1]


def next_answer() -> Data | None:
    """What `ask` would return, if the operator has been resumed with it."""
    answers, asked = _dialogue.get(((), []))
    return answers[len(asked)] if len(asked) < len(answers) else None


def require_tensors(*operands: Array | None) -> None:
    if any(x is not None and is_box(x) for x in operands):
        raise StillBoxed("expected a tensor, not a sequence, a map or an empty optional")
