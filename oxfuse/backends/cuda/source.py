"""The text of one CUDA kernel, and what a launch gives it. Everything in the text is numbered, not named."""

from collections.abc import Iterable
from typing import NamedTuple

from oxfuse.backends.cuda.expressions import stored_type
from oxfuse.graph.dims import Dim, Expr
from oxfuse.graph.dtypes import INT64
from oxfuse.graph.views import Buffer, View
from oxfuse.kernel.builder import as_index

# Where kernels report an index out of range. indexing.cuh gives the layout.
FAULT = Buffer(INT64, (4,))


class Launch(NamedTuple):
    text: str
    arguments: tuple[Buffer | Dim, ...]
    """Each takes eight bytes."""
    blocks: Dim
    threads: int
    shared_bytes: int = 0
    cost: Dim = 0
    """Of several launches that do the same work, the one with the lowest cost runs."""
    longest_count: Dim = 0
    """The most that the kernel counts in 32 bits, beside its blocks."""


class Source:
    """The kernel's only parameter is `a`, a struct with a field for each argument."""

    def __init__(self) -> None:
        self._headers = {"arithmetic.cuh"}
        self._arguments: list[Buffer | Dim] = []
        self._fields: dict[Buffer | Expr, str] = {}
        self._tables: dict[tuple[str, str], str] = {}
        self._definitions: list[str] = []

    def include(self, header: str) -> None:
        self._headers.add(header)

    def define(self, text: str) -> None:
        self._definitions.append(text)

    def argument(self, value: Buffer | Dim) -> str:
        """A new field. Its value stays out of the text, so that the compiled kernel serves any other."""
        self._arguments.append(value)
        return f"a.f{len(self._arguments) - 1}"

    def __getitem__(self, value: Buffer | View | Dim) -> str:
        """A buffer's address, the address of a view's first element, or a dimension."""
        if isinstance(value, View):
            return f"({self[value.buffer]} + {self[value.offset]})"
        if not isinstance(value, Buffer | Expr):
            return f"int64_t({as_index(value)}LL)"
        if value not in self._fields:
            self._fields[value] = self.argument(value)
        return self._fields[value]

    def tabulate(self, c_type: str, numbers: Iterable[int]) -> str:
        return self._tables.setdefault((c_type, ",".join(map(hex, numbers))), f"table{len(self._tables)}")

    def launch(
        self, body: str, blocks: Dim, threads: int, shared_bytes: int = 0, resident: int = 0
    ) -> Launch:
        """`resident` blocks must fit in one processor's registers. With 0 the compiler chooses."""
        types = [
            f"{stored_type(x.dtype)} *" if isinstance(x, Buffer) else "int64_t " for x in self._arguments
        ]
        lines = [
            *(f'#include "{header}"' for header in sorted(self._headers)),
            *(
                f"static __device__ const {t} {name}[] = {{{items}}};"
                for (t, items), name in self._tables.items()
            ),
            f"struct Arguments {{ {' '.join(f'{t}f{i};' for i, t in enumerate(types))} }};",
            *self._definitions,
            f'extern "C" __global__ __launch_bounds__({threads}, {resident})',
            f"void kernel(const __grid_constant__ Arguments a) {{\nawait_earlier_kernel();\n{body}\n}}\n",
        ]
        return Launch("\n".join(lines), tuple(self._arguments), blocks, threads, shared_bytes)
