"""Runs the core's own primitives."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol, TypeAlias

import numpy as np

from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.executable import Seed
from oxfuse.backends.routines import Action, Branch, Loop, Routine, carriers, check_stackable
from oxfuse.errors import InvalidAttribute, OxfuseError, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.boxes import Form, box, form_of, unbox
from oxfuse.graph.device_buffers import to_host
from oxfuse.graph.dtypes import FLOAT32, HOST, OBJECT, Data
from oxfuse.graph.limits import check_tensor
from oxfuse.graph.model import Graph, Node
from oxfuse.graph.sizes import Sizes
from oxfuse.passes.iterations import may_stop

# How many bodies one deferred region keeps compiled.
REGION_CACHE_SIZE = 32


class Body(Protocol):
    routine: Routine

    def __call__(self, arrays: Sequence[Data], seed: Seed, /) -> list[Data]: ...


Compile: TypeAlias = Callable[[Graph], Body]


def _branch(node: Node, bodies: Sequence[Body], compile: Compile) -> Action:
    needed = node.attributes["sizes"]

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        return bodies[0 if to_host(operands[0]) else 1]([*operands[1:], *carriers(needed, sizes)], seed)

    return run


def work_of(node: Node, bodies: Sequence[Body], optimize: bool) -> Branch | Loop | None:
    """A branch or a loop, as a backend can run it."""
    if node.op == "branch":
        return Branch(*(body.routine for body in bodies))
    if node.op != "loop" or any(x.dtype.hasobject for x in node.outputs[carry_count(node) :]):
        return None
    return Loop(
        bodies[0].routine, carry_count(node), may_stop(node), no_rows(node), node if optimize else None
    )


def _loop(node: Node, bodies: Sequence[Body], compile: Compile) -> Action:
    (body,), needed, carried, empty = bodies, node.attributes["sizes"], carry_count(node), no_rows(node)
    stacks, limits = len(node.outputs) > carried, node.bodies[0].limits

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        count, go_on, *arguments = *operands, *carriers(needed, sizes)
        rows = []
        for number in range(int(to_host(count))):
            if not to_host(go_on):
                break
            check_cancelled()
            results = body([np.array(number, np.int64), *arguments], (*seed, number))
            go_on, arguments[:carried] = results[0], results[1 : 1 + carried]
            if stacks:
                rows.append(list(map(to_host, results[1 + carried :])))
                for row in rows[-1]:
                    check_tensor(limits, (len(rows), *row.shape), row.itemsize)
        return [*arguments[:carried], *(map(_stacked, zip(*rows)) if rows else empty((), sizes, seed))]

    return run


def _stacked(rows: Sequence[Data]) -> Data:
    if rows[0].dtype == HOST:
        return box(_stacked([unbox(row) for row in rows]))
    check_stackable(row.shape for row in rows)
    return np.stack(rows)


def no_rows(loop: Node) -> Action:
    types, unknown = loop.attributes["types"][carry_count(loop) :], dict.fromkeys(loop.new_symbols, 0)

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        empty = Sizes({**sizes.symbols, **unknown})
        return [
            box(np.empty(0, FLOAT32)) if dtype == HOST else np.empty(empty.shape(shape), dtype)
            for dtype, shape in types
        ]

    return run


@dataclass(frozen=True)
class _Answer:
    """An array as a key."""

    identity: Hashable
    contents: Data = field(compare=False)

    @classmethod
    def of(cls, x: Data) -> "_Answer":
        return cls((x.shape, tuple(x.flat) if x.dtype == OBJECT else x.tobytes()), x.copy())


def _deferred(node: Node, bodies: Sequence[Body], compile: Compile) -> Action:
    region, asks, needed = (node.attributes[name] for name in ("region", "asks", "sizes"))
    boxes = [i for i, value in enumerate(node.inputs) if value.dtype == HOST]

    @lru_cache(REGION_CACHE_SIZE)
    def body_for(answer: _Answer | None, forms: tuple[Form, ...]) -> Body:
        return compile(region(None if answer is None else answer.contents, forms))

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        body = body_for(
            _Answer.of(operands[0]) if asks else None, tuple([form_of(unbox(operands[i])) for i in boxes])
        )
        results = body([*operands[asks:], *carriers(needed, sizes)], seed)
        return [result if result.dtype == HOST else box(to_host(result)) for result in results]

    return run


def _host(node: Node, bodies: Sequence[Body], compile: Compile) -> Action:
    function, settings, dtype = node.attributes["function"], node.attributes["settings"], node.output.dtype
    boxes, gives_box = [i for i, value in enumerate(node.inputs) if value.dtype == HOST], dtype == HOST

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        given = [*operands, *settings]
        for i in boxes:
            given[i] = unbox(given[i])
        try:
            return [box(function(*given)) if gives_box else np.asarray(function(*given), dtype)]
        except OxfuseError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            # No type rule has seen what a box holds.
            raise TypeRule(f"cannot take these operands: {error}") from error

    return run


def _random_key(node: Node, bodies: Sequence[Body], compile: Compile) -> Action:
    position, own = node.attributes["position"], node.attributes["seed"]

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        given, *iterations = seed
        if not isinstance(given, int | np.integer):
            raise InvalidAttribute(f"a seed is a whole number, not {given!r}")
        source = f"{given:d} at {dims.show(position)}" if own is None else own.hex()
        hashed = hashlib.sha256(f"{source} in {dims.show(iterations)}".encode()).digest()
        return [np.array(int.from_bytes(hashed[:8], "little", signed=True), np.int64)]

    return run


ACTIONS: dict[str, Callable[[Node, Sequence[Body], Compile], Action]] = {
    "branch": _branch,
    "loop": _loop,
    "deferred": _deferred,
    "host": _host,
    "random_key": _random_key,
}
