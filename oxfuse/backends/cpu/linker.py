"""Joins a routine, and the bodies inside it, into one program of _kernels/program.pyx."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from oxfuse._kernels import program as native
from oxfuse._kernels.executor import IndexFault
from oxfuse.backends.cancellation import Cancelled, current_cancellation
from oxfuse.backends.cpu.executable import CpuExecutable
from oxfuse.backends.executable import Donated, Seed
from oxfuse.backends.routines import Branch, Call, Linked, Loop, Measure, Routine, carriers, check_stackable
from oxfuse.errors import OutOfMemory, OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, INT64, Data, DType
from oxfuse.graph.limits import ADDRESSABLE, Limits, check_tensor
from oxfuse.graph.model import Node, Origin
from oxfuse.graph.sizes import STATIC, Sizes

if TYPE_CHECKING:
    from oxfuse.backends.cpu.small_loops import SmallLoop

_Statement = TypeVar("_Statement", bound=native.Statement)
_Code: TypeAlias = list[native.Statement]
_LowerLoop: TypeAlias = Callable[[Node], "SmallLoop | None"]


class _Source(NamedTuple):
    """What an error says of the statement that raised it."""

    origin: Origin
    executable: CpuExecutable | None


@dataclass(frozen=True)
class _Scope:
    """Where one routine's values and symbols lie."""

    routine: Routine
    values: Sequence[int]
    symbols: dict[str, int]
    counters: tuple[int, ...]
    """Of the loops around it."""
    origin: Origin
    """Of the nearest call that has a name."""

    def registers(self, numbers: Iterable[int]) -> list[int]:
        return [self.values[number] for number in numbers]

    def lookup(self, names: Iterable[str]) -> list[int]:
        return [self.symbols[name] for name in names]


def link(routine: Routine, lower_small_loop: _LowerLoop) -> Linked:
    return partial(_run, _Linker(lower_small_loop).program(routine))


def _run(
    program: native.Program, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated
) -> list[Data]:
    cancellation = current_cancellation.get()
    writable = donated and {i for i in donated if arrays[i].flags.carray}
    return program.run(arrays, sizes.symbols, seed, writable, cancellation.flag if cancellation else None)


class _Linker:
    """A register holds a reference from the statement that writes it until a Move spends it."""

    def __init__(self, lower_small_loop: _LowerLoop) -> None:
        self._lower_small_loop = lower_small_loop
        self._dtypes: list[DType] = []
        self._constants: dict[int, Data] = {}
        self._leaving: set[int] = set()
        self._symbols = count()
        self._sources: dict[native.Statement, _Source] = {}
        # Symbols have registers of their own, so any empty array will do as a carrier.
        self._carrier = self._constant(np.empty((0, 0), bool))

    def program(self, routine: Routine) -> native.Program:
        given = routine.types[: routine.arguments]
        arguments = [self._register(dtype) for dtype, _ in given]
        results = [self._register(routine.types[number][0]) for number in routine.results]
        names = sorted(dims.symbols(dim for _, shape in given for dim in shape))
        symbols = {name: next(self._symbols) for name in names}
        scope = _Scope(routine, self._values(routine, arguments), symbols, (), Origin())
        code, held = self._calls(scope, arguments, routine.settled)
        code += self._move(scope, scope.registers(routine.results), results, held)
        return native.Program(
            native.Block(code),
            list(self._sources),
            dtypes=self._dtypes,
            symbols=names,
            symbol_count=next(self._symbols),
            arguments=arguments,
            constants=self._constants,
            results=results,
            leaving=self._leaving,
            explain=partial(_explained, self._sources),
        )

    def _register(self, dtype: DType) -> int:
        self._dtypes.append(dtype)
        return len(self._dtypes) - 1

    def _constant(self, array: Data) -> int:
        self._constants[register := self._register(array.dtype)] = array
        return register

    def _values(self, routine: Routine, arguments: Sequence[int]) -> list[int]:
        others = [
            self._constant(routine.constants[number])
            if number in routine.constants
            else self._register(dtype)
            for number, (dtype, _) in enumerate(routine.types[routine.arguments :], routine.arguments)
        ]
        values = [*arguments, *[self._carrier] * (routine.arguments - len(arguments)), *others]
        self._leaving.update(values[number] for number in routine.results)
        return values

    def _add(
        self, scope: _Scope, statement: _Statement, executable: CpuExecutable | None = None
    ) -> _Statement:
        self._sources[statement] = _Source(scope.origin, executable)
        return statement

    def _move(
        self, scope: _Scope, sources: Sequence[int], targets: Sequence[int], spent: Collection[int]
    ) -> _Code:
        return [self._add(scope, native.Move(sources, targets, list(spent)))] if sources or spent else []

    def _calls(self, scope: _Scope, owned: Iterable[int], settled: int = 0) -> tuple[_Code, set[int]]:
        """The code, and the registers that hold references after it. It lets go of `owned` arguments only."""
        held, code = set(owned), _Code()
        due: list[int] = []
        for position, call in enumerate(scope.routine.calls):
            writes, freed = scope.registers(call.writes), set(scope.registers(call.frees))
            if position < settled:
                arguments = scope.registers(
                    number for number in call.frees if number < scope.routine.arguments
                )
                freed.difference_update(arguments)
                due += arguments
            elif due:
                code += self._move(scope, (), (), held.intersection(due))
                held.difference_update(due)
                due.clear()
            spent = freed & held
            inner = scope if call.origin.name is None else replace(scope, origin=call.origin)
            code += self._call(inner, call, spent)
            if call.new_symbols:
                code += self._learn(scope, call.new_symbols, call.writes, frozenset(scope.symbols))
            code += self._move(scope, (), (), freed.intersection(writes))
            held -= spent
            held.update(register for register in writes if register not in freed)
        return code, held

    def _learn(
        self, scope: _Scope, names: Iterable[str], numbers: Iterable[int], known: frozenset[str] | None
    ) -> _Code:
        """Read symbols off the shapes of these values, and check what was not `known` before."""
        places = {
            dims.symbol_name(dim): (scope.values[number], axis)
            for number in numbers
            for axis, dim in enumerate(scope.routine.types[number][1])
        }
        learnt = {name: next(self._symbols) for name in names}
        scope.symbols.update(learnt)
        formulas = scope.routine.signature.checks(known, frozenset(scope.symbols))
        values, axes = ([places[name][k] for name in learnt] for k in range(2))
        symbols = scope.lookup(formulas.symbols)
        check = native.Check(formulas, symbols, learnt=list(learnt.values()), values=values, axes=axes)
        return [self._add(scope, check)]

    def _call(self, scope: _Scope, call: Call, spent: set[int]) -> _Code:
        reads, writes = scope.registers(call.reads), scope.registers(call.writes)
        statement: native.Statement
        match call.work:
            case Branch():
                return self._branch(scope, call, call.work, spent)
            case Loop():
                return self._loop(scope, call, call.work, spent)
            case CpuExecutable() as executable:
                takeovers = {
                    each.output: (reads[k], each.step, each.resizes)
                    for k, each in executable.takeovers.items()
                    if k < len(reads) and reads[k] in spent
                }
                segment = native.Segment(
                    executable.executor,
                    scope.lookup(executable.symbols),
                    reads=[*reads, *[self._carrier] * len(call.carried)],
                    writes=writes,
                    takeovers=takeovers,
                    repeats=bool(scope.counters),
                )
                statement = self._add(scope, segment, executable)
            case Measure():
                otherwise = self._python(scope, call)
                statement = self._add(
                    scope, native.Measure(*reads, *writes, most=dims.MAX_SIZE, otherwise=otherwise)
                )
            case _:
                statement = self._python(scope, call)
        return [statement, *self._move(scope, (), (), spent)]

    def _python(self, scope: _Scope, call: Call) -> native.Python:
        python = native.Python(
            partial(_call_python, call.action, call.needs, call.carried) if call.needs else call.action,
            scope.lookup(call.needs),
            no_symbols=STATIC,
            counters=scope.counters,
            reads=scope.registers(call.reads),
            writes=scope.registers(call.writes),
        )
        return self._add(scope, python)

    def _body(
        self, outer: _Scope, call: Call, body: Routine, owned: Sequence[int], lent: Sequence[int]
    ) -> tuple[_Code, list[int], set[int]]:
        """The code, its results, and the registers that hold references after it."""
        symbols = {name: outer.symbols[name] for name in call.needs}
        scope = replace(outer, routine=body, values=self._values(body, [*owned, *lent]), symbols=symbols)
        own = dims.symbols(dim for _, shape in body.types[: len(owned)] for dim in shape).difference(symbols)
        checks = self._learn(scope, sorted(own), range(len(owned)), None)
        code, held = self._calls(scope, owned)
        return checks + code, scope.registers(body.results), held

    def _branch(self, scope: _Scope, call: Call, bodies: Branch, spent: set[int]) -> _Code:
        condition, *operands = scope.registers(call.reads)
        arms = []
        for body in bodies:
            arguments = [self._register(self._dtypes[operand]) for operand in operands]
            code, results, held = self._body(scope, call, body, arguments, ())
            entry = self._move(scope, operands, arguments, spent)
            arms.append(
                native.Block(entry + code + self._move(scope, results, scope.registers(call.writes), held))
            )
        return [self._add(scope, native.Branch(condition, *arms))]

    def _loop(self, scope: _Scope, call: Call, loop: Loop, spent: set[int]) -> _Code:
        reads, writes = scope.registers(call.reads), scope.registers(call.writes)
        first, captures = reads[: 2 + loop.carries], reads[2 + loop.carries :]
        operands = [self._register(INT64), self._register(BOOL), *writes[: loop.carries], *captures]
        statement: native.Statement
        if loop.node and (small := self._lower_small_loop(loop.node)):
            statement, left = (
                self._small_loop(scope, loop, small, operands, writes[loop.carries :]),
                operands[:2],
            )
        else:
            statement, left = self._planned_loop(scope, call, loop, operands), operands[:1]
        return [
            *self._move(scope, first, operands[: len(first)], spent.difference(captures)),
            self._add(scope, statement),
            *self._move(scope, (), (), [*left, *spent.intersection(captures)]),
        ]

    def _planned_loop(self, scope: _Scope, call: Call, loop: Loop, operands: Sequence[int]) -> native.Loop:
        (most, condition, *carries), captures = operands[: 2 + loop.carries], operands[2 + loop.carries :]
        iteration, stacks = self._register(INT64), scope.registers(call.writes[loop.carries :])
        counter, limits = next(self._symbols), loop.body.signature.limits
        inside = replace(scope, counters=(*scope.counters, counter))
        code, results, held = self._body(inside, call, loop.body, [iteration, *carries], captures)
        for row, rows in zip(results[1 + loop.carries :], stacks):
            itemsize = self._dtypes[row].itemsize
            stack = native.Stack(
                row,
                rows,
                counter=counter,
                count=-1 if loop.may_stop else most,
                max_bytes=_max_bytes(limits, itemsize),
                check=partial(_check_stack, limits, itemsize),
                repeats=bool(scope.counters),
            )
            code.append(self._add(scope, stack))
        code += self._move(scope, results[: 1 + loop.carries], [condition, *carries], held)
        no_rows = replace(call, action=loop.no_rows, reads=(), writes=call.writes[loop.carries :])
        return native.Loop(
            native.Block(code),
            native.Block([self._python(scope, no_rows)] if stacks else []),
            count=most,
            condition=condition,
            iteration=iteration,
            counter=counter,
        )

    def _small_loop(
        self, scope: _Scope, loop: Loop, small: "SmallLoop", operands: Sequence[int], stacks: Sequence[int]
    ) -> native.SmallLoop:
        registers, limits = [*operands, *map(self._constant, small.constants)], loop.body.signature.limits
        types = (loop.body.types[number] for number in loop.body.results[1 + loop.carries :])
        rows = [(STATIC.shape(shape), dtype.itemsize) for dtype, shape in types]
        loads, tables, stores = (
            [(registers[number], *rest) for number, *rest in each]
            for each in (small.loads, small.tables, small.stores)
        )
        return native.SmallLoop(
            small.machine,
            count=operands[0],
            condition=operands[1],
            loads=loads,
            stacks=[
                (stack, (width := prod(shape) * size), _max_bytes(limits, size) // width, len(shape), *shape)
                for stack, (shape, size) in zip(stacks, rows)
            ],
            tables=tables,
            stores=stores,
            check=lambda stack, length: check_tensor(limits, (length, *rows[stack][0]), rows[stack][1]),
            repeats=bool(scope.counters),
        )


def _max_bytes(limits: Limits, itemsize: int) -> int:
    return min(limits.max_bytes, limits.max_elements * itemsize, ADDRESSABLE - 1)


def _call_python(
    action: Callable[..., list[Data]],
    names: Sequence[str],
    carried: dims.Shape,
    arrays: list[Data],
    symbols: list[int],
    seed: Seed,
) -> list[Data]:
    sizes = Sizes(dict(zip(names, symbols)))
    return action(arrays + carriers(carried, sizes) if carried else arrays, sizes, seed)


def _check_stack(
    limits: Limits, itemsize: int, rows: int, first: tuple[int, ...], last: tuple[int, ...]
) -> None:
    check_stackable([first, last])
    check_tensor(limits, (rows, *last), itemsize)


def _explained(
    sources: Mapping[native.Statement, _Source], statement: native.Statement, error: Exception
) -> Exception:
    origin, executable = sources[statement]
    if isinstance(error, native.Stopped):
        return Cancelled()
    if isinstance(error, IndexFault) and executable:
        error = executable.explained(error)
    elif isinstance(error, MemoryError) and not isinstance(error, OxfuseError):
        error = OutOfMemory(str(error))
    return origin.blame(error) if isinstance(error, OxfuseError) else error
