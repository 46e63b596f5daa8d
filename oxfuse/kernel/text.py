"""The text of a kernel. Variables are numbered, and whatever a user named is quoted."""

import json
from collections.abc import Iterator, Sequence

from oxfuse.kernel.ssa import Instruction, Kernel, walk


def quoted(name: object) -> str:
    return json.dumps(str(name))


class Listing:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        results = (instruction.result for instruction in walk(kernel.body) if instruction.result)
        variables = [*kernel.parameters, *kernel.extents, *kernel.locals, *results]
        self._names = {variable: f"%{i}" for i, variable in enumerate(variables)}

    def line(self, instruction: Instruction) -> str:
        result, attribute = instruction.result, instruction.attribute
        words = [f"{self._names[result]}: {result.dtype} ="] if result else []
        words.append(instruction.op)
        if instruction.op in ("constant", "reduce", "scan"):
            words.append(str(attribute))
        return " ".join([*words, *(self._names[x] for x in instruction.operands)])

    def _lines(self, body: Sequence[Instruction]) -> Iterator[str]:
        for instruction in body:
            yield self.line(instruction)
            yield from (f"  {line}" for line in self._lines(instruction.body))

    def __str__(self) -> str:
        kernel = self._kernel
        declarations = {
            **{x: f"{x.storage.value} {quoted(name)}" for x, name in kernel.parameters.items()},
            **{x: f"extent {quoted(dim)}" for x, dim in kernel.extents.items()},
            **{x: f"local {length}" for x, length in kernel.locals.items()},
        }
        lines = [f"{self._names[x]}: {x.dtype} = {text}" for x, text in declarations.items()]
        header = f"kernel {quoted(kernel.name)}, {kernel.lanes} lanes"
        return "\n  ".join([header, *lines, *self._lines(kernel.body)])
