"""SSA as CUDA C++, a statement for each instruction."""

from collections.abc import Iterator, Mapping, Sequence

from oxfuse.backends.cuda.expressions import c_type, constant, elementwise, stored_type
from oxfuse.backends.cuda.source import FAULT, Launch, Source
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOATS
from oxfuse.graph.views import Buffer
from oxfuse.kernel.folds import WARP
from oxfuse.kernel.ssa import Instruction, Kernel, Storage, Variable, walk
from oxfuse.kernel.steps import Lowered
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.numerics.tables import ELEMENTWISE

# What a checked kernel reports in the place of a step's number.
BAD_INDEX, BAD_STEP = 1, 2
# A processor holds too few blocks to be filled by single warps.
_WARPS_IN_A_BLOCK = 4
_ACROSS_LANES = ("reduce", "scan", "shuffle")
_STEPS = {"sum": "Add", "mean": "Add", "prod": "Multiply", "max": "Maximum", "min": "Minimum"}


def routine(source: Source, name: str, lowered: Lowered) -> str:
    """A member function. It takes the parameters that the buffers leave open."""
    names = _buffer_names(source, lowered)
    own = [x for x in lowered.kernel.parameters if x not in names]
    names |= {x: f"p{i}" for i, x in enumerate(own)}
    declared = [f"{c_type(x.dtype)} {'*' if x.storage is Storage.GLOBAL else ''}{names[x]}" for x in own]
    body = _Writer(source, lowered.kernel, names, _weights(lowered)).text()
    return f"__forceinline__ void {name}({', '.join(declared)}) const {{\n{body}\n}}"


def plain_launch(lowered: Lowered) -> Launch:
    """Of a kernel whose parameters are all buffers."""
    source = Source()
    writer = _Writer(source, lowered.kernel, _buffer_names(source, lowered), _weights(lowered))
    return writer.launch(lowered.kernel.groups)


def checked_launch(
    source: Source,
    kernel: Kernel,
    names: Mapping[Variable, str],
    lengths: Mapping[Variable, str],
    groups: int,
) -> Launch:
    """Of a kernel that nothing has proved safe. It skips and reports an access outside the `lengths`."""
    source.include("indexing.cuh")
    lengths = {**lengths, **{x: source[length] for x, length in kernel.locals.items()}}
    return _Writer(source, kernel, names, set(), lengths).launch(groups)


def _buffers(lowered: Lowered) -> dict[Variable, Buffer]:
    """The buffers are the last parameters."""
    return dict(zip(reversed(list(lowered.kernel.parameters)), lowered.buffers[::-1]))


def _buffer_names(source: Source, lowered: Lowered) -> dict[Variable, str]:
    return {x: source[buffer] for x, buffer in _buffers(lowered).items()}


def _weights(lowered: Lowered) -> set[Variable]:
    """No kernel writes these, so the compiler may move their loads past any store or wait."""
    return {x for x, buffer in _buffers(lowered).items() if buffer.weight}


class _Writer:
    def __init__(
        self,
        source: Source,
        kernel: Kernel,
        names: Mapping[Variable, str],
        weights: set[Variable],
        lengths: Mapping[Variable, str] | None = None,
    ) -> None:
        self._source, self._kernel, self._weights, self._lengths = source, kernel, weights, lengths
        self._names = {**names, **{x: source[dim] for x, dim in kernel.extents.items()}}
        self._constants = {each.result for each in walk(kernel.body) if each.op == "constant"}
        self._group = f"Group<{kernel.lanes}>"
        source.include("lanes.cuh")

    def text(self) -> str:
        return "\n".join(self._lines(self._kernel.body))

    def launch(self, groups: Dim) -> Launch:
        kernel, source = self._kernel, self._source
        packed = _WARPS_IN_A_BLOCK if kernel.lanes == WARP and not kernel.locals else 1
        gathers = kernel.lanes != WARP and any(each.op in _ACROSS_LANES for each in walk(kernel.body))
        shared = 8 * kernel.lanes * gathers
        for x, length in kernel.locals.items():
            self._names[x] = f"(({stored_type(x.dtype)} *)(shared_memory + {shared}))"
            shared += -(-length * x.dtype.itemsize // 8) * 8
        head = (
            f"const int64_t group = blockIdx.x * int64_t({packed}) + threadIdx.x / {kernel.lanes}, "
            f"groups = {source.argument(groups)};\nif (group >= groups) return;\n"
        )
        return source.launch(
            head + self.text(), (groups + packed - 1) // packed, packed * kernel.lanes, shared
        )

    def _lines(self, body: Sequence[Instruction]) -> Iterator[str]:
        # Rounding a function branches. It waits until it must, so that the estimates in between overlap.
        roundings: dict[Variable | None, str] = {}
        for instruction in body:
            op, result, operands = instruction.op, instruction.result, instruction.operands
            x = [self._names[operand] for operand in operands]
            name = "" if result is None else self._names.setdefault(result, f"v{len(self._names)}")
            if op not in FUNCTIONS or operands[0] in roundings:
                yield from roundings.values()
                roundings.clear()
            if op in FUNCTIONS:
                self._source.include("functions.cuh")
                yield f"double {name}_estimate = estimates::estimate_{op}({x[0]}).lane;"
                roundings[result] = f"float {name} = round_{op}({x[0]}, {name}_estimate);"
            elif op in ("range", "if"):
                yield f"if ({x[0]}) {{" if op == "if" else self._loop(name, operands)
                yield from (f"  {line}" for line in self._lines(instruction.body))
                yield "}"
            elif op == "store":
                yield f"if ({self._allows(operands[0], x[1])}) {x[0]}[{x[1]}] = {x[2]};"
            elif op == "set":
                yield f"{x[0]} = {x[1]};"
            elif result is None:
                yield f"{self._group}::barrier();"
            else:
                yield f"{c_type(result.dtype)} {name} = {self._value(instruction, result, x)};"

    def _loop(self, i: str, bounds: Sequence[Variable]) -> str:
        start, stop, step = (self._names[x] for x in bounds)
        if self._lengths is None:
            # To unroll a loop of unknown length, the compiler would first work out that length.
            hint = "" if self._constants.issuperset(bounds) else "ROLLED "
            return f"{hint}for (int64_t {i} = {start}; {i} < {stop}; {i} += {step}) {{"
        guard = f"if ({step} <= 0) report({self._source[FAULT]}, {BAD_STEP}, {step}, 0);"
        advance = f"{i} = uint64_t({stop}) - uint64_t({i}) > uint64_t({step}) ? {i} + {step} : {stop}"
        return f"{guard} else for (int64_t {i} = {start}; {i} < {stop}; {advance}) {{"

    def _allows(self, buffer: Variable, index: str) -> str:
        return "true" if self._lengths is None else self._check(index, self._lengths[buffer])

    def _check(self, index: str, length: str) -> str:
        return f"check_index({self._source[FAULT]}, {BAD_INDEX}, {index}, 0, {length})"

    def _value(self, instruction: Instruction, result: Variable, x: Sequence[str]) -> str:
        op, operands, lanes = instruction.op, instruction.operands, self._kernel.lanes
        if op in ELEMENTWISE:
            return elementwise(op, x, operands[-1].dtype, result.dtype, self._source.tabulate)
        match op:
            case "constant":
                return constant(instruction.attribute)
            case "lane":
                return f"{self._group}::lane()"
            case "group" | "groups":
                return op
            case "accumulator" | "get":
                return x[0]
            case "load":
                element = f"__ldg(&{x[0]}[{x[1]}])" if operands[0] in self._weights else f"{x[0]}[{x[1]}]"
                return f"{' && '.join([*x[2:], self._allows(operands[0], x[1])])} ? {element} : 0"
            case "shuffle":
                lane = x[1] if self._lengths is None else f"{self._check(x[1], str(lanes))} ? {x[1]} : 0"
                return f"{self._group}::shuffle({x[0]}, {lane})"
        return self._across_lanes(op, instruction.attribute.removeprefix("cumulative_"), x[0], result)

    def _across_lanes(self, op: str, fold: str, x: str, result: Variable) -> str:
        step, lanes = f"{_STEPS[fold]}()", self._kernel.lanes
        widens = result.dtype in FLOATS and fold not in ("max", "min")
        term = f"double({x})" if widens else x
        if op == "scan":
            return f"{self._group}::chain({term}, {self._group}::lane(), {step})"
        if widens and fold == "prod":
            return f"{self._group}::chain({term}, {lanes}, {step})"
        total = f"{self._group}::reduce({term}{' + 0.0' if widens else ''}, {step})"
        return f"{total} / {lanes}" if fold == "mean" else total
