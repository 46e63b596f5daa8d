"""The table of `verify`: one row for each way to run a model."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeAlias

from oxfuse.errors import OxfuseError
from oxfuse.evidence.invariance import KINDS, PADDING, ROWS, Feeds, Pair, all_agree
from oxfuse.graph.dtypes import Data
from oxfuse.numerics.digests import digest

Tensors: TypeAlias = dict[str, Data]
Runner: TypeAlias = Callable[[Mapping[str, Any]], Tensors]


class Outcome(StrEnum):
    BASELINE = "baseline"
    PASS = "pass"
    DIFFERS = "differs"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass
class Row:
    """`bits` holds the outputs to the baseline's. The other outcomes hold them to this row's own.

    An outcome is None where this kind of model has no such check.
    """

    target: str
    threads: int | None
    passes: bool
    digest: str | None = None
    compile_seconds: float | None = None
    run_seconds: float | None = None
    bits: Outcome = Outcome.NOT_CHECKED
    rows: Outcome = Outcome.NOT_CHECKED
    padding: Outcome | None = Outcome.NOT_CHECKED
    decoding: Outcome | None = None
    cached: Outcome | None = None

    @property
    def failed(self) -> bool:
        return Outcome.FAILED in (self.bits, self.rows, self.padding, self.decoding, self.cached)

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.target} ({threads}, passes {'on' if self.passes else 'off'})"


def fingerprint(tensors: Tensors) -> str:
    """The digest of a lone output, or else the SHA-256 of the digests joined."""
    digests = list(map(digest, tensors.values()))
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def outputs_agree(pair: Pair, name: str, large: Tensors, small: Tensors) -> bool | None:
    return pair.agrees(large[name], small[name]) if name in large and name in small else None


def outcome_of(verdicts: Sequence[bool | None]) -> Outcome:
    return {True: Outcome.PASS, False: Outcome.DIFFERS, None: Outcome.NOT_CHECKED}[all_agree(verdicts)]


@dataclass
class Grid:
    """The first row must run. A kind of pair that it cannot make is dropped, with a note."""

    feeds: Mapping[str, Any]
    pairs: list[Pair]
    time_limit: float
    kinds: Sequence[str] = (ROWS, PADDING)
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outputs: dict[str, Tensors] = field(default_factory=dict)
    """By fingerprint."""
    _seen: list[dict[int, str]] = field(default_factory=list)
    _deadlines: dict[str, float] = field(default_factory=dict)
    _too_slow: set[str] = field(default_factory=set)

    def add(
        self, row: Row, compile: Callable[[], Runner], forecast: Callable[[], float] | None = None
    ) -> None:
        """`forecast` guesses the seconds of one run."""
        self.add_unchecked(row)
        try:
            if not self._has_time(row, forecast):
                return
            start = time.perf_counter()
            run = compile()
            compiled = time.perf_counter()
            outputs = run(self.feeds)
        except OxfuseError as error:
            if len(self.rows) == 1:
                raise
            row.bits = Outcome.FAILED
            self.note(f"{row.target} failed: {error}")
            return
        row.compile_seconds, row.run_seconds = compiled - start, time.perf_counter() - compiled
        row.digest = fingerprint(outputs)
        self.outputs.setdefault(row.digest, outputs)
        results = {id(self.feeds): outputs}

        def run_once(feeds: Feeds) -> Tensors:
            if id(feeds) not in results:
                results[id(feeds)] = run(feeds)
                self._seen[-1][id(feeds)] = fingerprint(results[id(feeds)])
            return results[id(feeds)]

        for kind in self.kinds:
            setattr(row, kind, self._attempt(kind, row, run_once))

    def add_unchecked(self, row: Row) -> None:
        self.rows.append(row)
        self._seen.append({})
        for kind in KINDS:
            setattr(row, kind, Outcome.NOT_CHECKED if kind in self.kinds else None)

    def overrule(self, kind: str, outcome: Outcome) -> None:
        """For when the outputs agreed, and that did not settle it."""
        for row in self.rows:
            if getattr(row, kind) is Outcome.PASS:
                setattr(row, kind, outcome)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _has_time(self, row: Row, forecast: Callable[[], float] | None) -> bool:
        if row.target in self._deadlines:
            return row.target not in self._too_slow and not self._is_late(row)
        self._deadlines[row.target] = time.perf_counter() + self.time_limit
        if forecast and len(self.rows) > 1 and (seconds := forecast()) > self.time_limit:
            self._too_slow.add(row.target)
            self.note(f"{row.target} not checked: a run would take about {seconds:.0f} s; raise --time-limit")
        return row.target not in self._too_slow

    def _is_late(self, row: Row) -> bool:
        if late := time.perf_counter() > self._deadlines[row.target]:
            self.note(f"{row.target}: the rest is not checked after {self.time_limit:g} s (--time-limit)")
        return late

    def _attempt(self, kind: str, row: Row, run: Runner) -> Outcome:
        verdicts: list[bool | None] = []
        for pair in [pair for pair in self.pairs if pair.kind == kind]:
            if self._is_late(row):
                verdicts.append(None)
                break
            try:
                large, small = run(pair.large), run(pair.small)
            except OxfuseError as error:
                if len(self.rows) > 1:
                    self.note(f"{row.target} failed: {error}")
                    return Outcome.FAILED
                self.note(f"{kind} not checked: {error}")
                self.pairs = [other for other in self.pairs if other.kind != kind]
                return Outcome.NOT_CHECKED
            for name in {**large, **small}:
                verdicts.append(agrees := outputs_agree(pair, name, large, small))
                if agrees is None:
                    self.note(f"{kind} not checked for `{name}`: its shape does not follow the inputs")
        return outcome_of(verdicts)

    def settle(self, preferred: Sequence[Row] = ()) -> Row:
        """Hold every run to the baseline: the first of `preferred` that ran, or else the first."""
        baseline = next(row for row in (*preferred, *self.rows) if row.digest)
        wanted: dict[int, str] = {}
        for row, seen in sorted(zip(self.rows, self._seen), key=lambda pair: pair[0] is not baseline):
            if row.digest:
                wanted = seen | wanted
                same = row.digest == baseline.digest and seen.items() <= wanted.items()
                row.bits = Outcome.PASS if same else Outcome.DIFFERS
        baseline.bits = Outcome.BASELINE
        return baseline
