"""Whether rounding explains another runtime's results."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.errors import NotComparable, OutputMismatch
from oxfuse.evidence.analysis import Problem, as_reals, finite_ends
from oxfuse.evidence.bounds import ANY_ORDER, Enclosure
from oxfuse.evidence.inputs import Inputs
from oxfuse.evidence.settings import Progress
from oxfuse.formats.files import AnyPath
from oxfuse.formats.json_tensors import plain_values
from oxfuse.formats.tensors import flattened, read_entries
from oxfuse.graph.dtypes import CASTABLE, FLOATS, Data
from oxfuse.graph.limits import Limits
from oxfuse.numerics.digests import digest
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import Source

# From the best to the worst.
VERDICTS = INSIDE, UNRESOLVED, OUTSIDE = "inside", "unresolved", "outside"


@dataclass(frozen=True)
class Outlier:
    index: int
    """In row-major order."""
    value: Any
    lo: Any
    hi: Any


@dataclass(frozen=True)
class Tally:
    """How many elements of a tensor lie where."""

    name: str
    inside: int
    outside: int
    unresolved: int
    first_outside: Outlier | None

    @classmethod
    def of(cls, name: str, values: Data, enclosure: Enclosure) -> "Tally":
        if enclosure.exact is not None and enclosure.dtype not in FLOATS:
            outside, bounded = enclosure.excludes(values), np.ones((), bool)
            lo = hi = enclosure.exact
        else:
            lo, hi = finite_ends(enclosure)
            bounded, some_end = np.isfinite(lo) & np.isfinite(hi), np.isfinite(lo) | np.isfinite(hi)
            outside = some_end & enclosure.excludes(values) if some_end.any() else some_end
        first = None
        for index in np.flatnonzero(outside)[:1].tolist():
            first = Outlier(index, *(plain_values(x.flat[index : index + 1])[0] for x in (values, lo, hi)))
        inside, beyond = int(np.count_nonzero(bounded & ~outside)), int(np.count_nonzero(outside))
        return cls(name, inside, beyond, values.size - inside - beyond, first)

    @property
    def verdict(self) -> str:
        return OUTSIDE if self.outside else UNRESOLVED if self.unresolved else INSIDE

    def __str__(self) -> str:
        total = self.inside + self.outside + self.unresolved
        line = f"{self.name}: {self.inside} of {total} inside, "
        line += f"{self.outside} outside, {self.unresolved} unresolved"
        if first := self.first_outside:
            value, lo, hi = (json.dumps(x).strip('"') for x in (first.value, first.lo, first.hi))
            line += f"; first outside at index {first.index}: {value} is not in [{lo}, {hi}]"
        return line


@dataclass(frozen=True)
class Conformance:
    outputs: tuple[Tally, ...]

    @property
    def verdict(self) -> str:
        """The worst of "inside", "unresolved" and "outside"."""
        return max((each.verdict for each in self.outputs), key=VERDICTS.index, default=INSIDE)

    def lines(self) -> list[str]:
        return [*map(str, self.outputs), f"verdict: {self.verdict}"]

    def __str__(self) -> str:
        return "\n".join(self.lines())


@ieee_mode()
def conform(
    outputs: Mapping[str, Any] | AnyPath,
    graph: Source,
    inputs: Inputs = (),
    *,
    random: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    limits: Limits | None = None,
    qdq: str | None = None,
    progress: Progress | None = None,
) -> Conformance:
    """Hold another runtime's outputs, by name or in a file, to the ranges that `analyze` gives for a box."""
    problem = Problem(
        graph, inputs, random=random, dims=dims, seed=seed, progress=progress, limits=limits, qdq=qdq
    )
    specs = problem.graph.outputs
    if isinstance(outputs, Mapping):
        entries = flattened(outputs.items())
    else:
        entries = read_entries(outputs, {spec.name: spec.dtype for spec in specs}, problem.graph.limits)
    if len(specs) == 1 and [name for name, _ in entries] == [""]:  # As in a .npy file.
        entries = [(specs[0].name, entries[0][1])]
    given = _each_once(entries, Counter(spec.name for spec in specs))
    found = problem.enclosures(ANY_ORDER, given)
    _check_match(given, dict(found))
    return Conformance(tuple(Tally.of(name, given[name], y) for name, y in found))


def _each_once(entries: Sequence[tuple[str, Data]], listed: Mapping[str, int]) -> dict[str, Data]:
    """An output that the graph repeats may repeat, as it does in what `run` prints."""
    given: dict[str, Data] = {}
    seen: Counter[str] = Counter()
    for name, array in entries:
        first = given.setdefault(name, array)
        seen[name] += 1
        if seen[name] > 1 and (
            seen[name] > listed[name] or (first.shape, digest(first)) != (array.shape, digest(array))
        ):
            raise NotComparable(f"the output `{name}` is named twice")
    return {name: as_reals(array) for name, array in given.items()}


def _check_match(given: Mapping[str, Data], found: Mapping[str, Enclosure]) -> None:
    for name, y in found.items():
        if name not in given:
            raise OutputMismatch(f"the output `{name}` is missing from those given, {list(given)}", name=name)
        if (shape := given[name].shape) != y.shape:
            problem = f"has the shape {list(shape)}, and the graph gives {list(y.shape)}"
            raise OutputMismatch(f"the output `{name}` {problem}", name=name)
        numeric = y.dtype in CASTABLE
        if (given[name].dtype in CASTABLE) != numeric and not (numeric and np.isnan(y.lo).all()):
            raise OutputMismatch(f"the output `{name}` has the type {given[name].dtype}", name=name)
    for name in given:
        if name not in found:
            problem = f"it has {list(found)}, and intermediate tensors are checked with --against FILE"
            raise OutputMismatch(f"the graph has no output `{name}`; {problem}", name=name)
