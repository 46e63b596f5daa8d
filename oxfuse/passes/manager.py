"""Runs the passes in order, verifies after each, and reports what each did."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from oxfuse.errors import UnknownPass, VerifierFailure
from oxfuse.graph.bodies import map_bodies
from oxfuse.graph.model import Graph
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.rewrite import prune
from oxfuse.graph.verify import Typed, verify
from oxfuse.passes.cse import merge_duplicates
from oxfuse.passes.fold import MAX_MULTIPLY_ADDS, fold_constants
from oxfuse.passes.layout import merge_layouts

# Returns the new graph and the number of values that it replaced or removed.
Pass: TypeAlias = Callable[[Graph], tuple[Graph, int]]


@dataclass(frozen=True)
class PassReport:
    """What one pass did. `changes` counts the values that it replaced or removed."""

    name: str
    skipped: bool
    changes: int
    nodes_before: int
    nodes_after: int
    values_before: int
    values_after: int

    def __str__(self) -> str:
        if self.skipped:
            return f"{self.name}: skipped"
        return (
            f"{self.name}: {self.changes} changes, {self.nodes_before} -> {self.nodes_after} nodes, "
            f"{self.values_before} -> {self.values_after} values"
        )


@dataclass(frozen=True)
class Optimized:
    """A graph with the same bits as its source, and a row for each pass."""

    graph: Graph
    report: tuple[PassReport, ...]


def remove_dead_code(graph: Graph) -> tuple[Graph, int]:
    pruned = prune(graph)
    return pruned, len(graph.values) - len(pruned.values)


def pipeline(evaluate: Evaluator, max_multiply_adds: int = MAX_MULTIPLY_ADDS) -> dict[str, Pass]:
    return {
        "fold": partial(fold_constants, evaluate=evaluate, max_multiply_adds=max_multiply_adds),
        "layout": merge_layouts,
        "cse": merge_duplicates,
        "dce": remove_dead_code,
    }


def run_passes(graph: Graph, passes: dict[str, Pass], skip: Iterable[str] = ()) -> Optimized:
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        if name not in passes:
            raise UnknownPass(f"there is no pass `{name}`; the passes are {', '.join(passes)}", name=name)
    report = []
    typed: Typed = {}
    verify(graph, typed)
    for name, run in passes.items():
        after, changes = (graph, 0) if name in skipped else everywhere(run, graph)
        if after is not graph:
            _verify_after(name, graph, after, typed)
        counts = len(graph.nodes), len(after.nodes), len(graph.values), len(after.values)
        report.append(PassReport(name, name in skipped, changes, *counts))
        graph = after
    return Optimized(graph, tuple(report))


def everywhere(run: Pass, graph: Graph) -> tuple[Graph, int]:
    """Run a pass on a graph, and then on the bodies inside it."""
    graph, total = run(graph)

    def inside(body: Graph) -> Graph:
        nonlocal total
        body, changes = everywhere(run, body)
        total += changes
        return body

    return map_bodies(graph, inside), total


def _verify_after(name: str, before: Graph, after: Graph, typed: Typed) -> None:
    try:
        verify(after, typed)
        if (before.inputs, before.outputs) != (after.inputs, after.outputs):
            raise VerifierFailure("the inputs or outputs changed")
    except VerifierFailure as failure:
        failure.message += f" (after the pass `{name}`)"
        raise
