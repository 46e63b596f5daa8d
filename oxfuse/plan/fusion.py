"""Fusion: which nodes run together, a tile at a time, with nothing stored between them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from oxfuse.graph.dims import Shape
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.views import has_few_long_rows

# A longer program would gain nothing more, and would need more registers than the cache holds.
_MAX_NODES = 256
# The values that one group reads from memory and writes to it.
_MAX_OPERANDS = 32
# With its scalar constants, a group of elementwise work alone may have this many. A polynomial has dozens.
_MAX_WITH_SCALARS = 72

WITH_EPILOGUE = (Kind.PRODUCT, Kind.POOL)
_FUSED = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN)


@dataclass(eq=False)
class Group:
    """A program over `domain`. Each of its values has that shape, or one element for each row."""

    domain: Shape
    position: int
    """Groups run in this order."""
    nodes: list[Node] = field(default_factory=list)
    source: Node | None = None
    """A node that comes first. A product or pool has `nodes` as its epilogue; any other stands alone."""
    scores: Group | None = None
    """In attention, the group whose rows are the source's left operand. They are never stored."""
    whole_rows: bool = False
    """Whether a tile must span the last axis."""
    reads: dict[Value, None] = field(default_factory=dict)
    """What `nodes` need from other groups."""
    writes: list[Value] = field(default_factory=list)

    def all_nodes(self) -> list[Node]:
        before = self.scores.all_nodes() if self.scores else []
        return [*before, *([self.source] if self.source else []), *self.nodes]


def fuse(graph: Graph) -> list[Group]:
    """The groups in running order. Reductions must go along rows. A view is a group of its own."""
    domains = _domains(graph)
    results = set(graph.results)
    products = {node.output for node in graph.nodes if kind_of(node) in WITH_EPILOGUE}
    requantized = _requantized(graph)
    readers: dict[Value, set[Group]] = defaultdict(set)
    # The first group that reads a value through a view, and so needs it in memory.
    needed_by: dict[Value, int] = {}
    home: dict[Value, Group] = {}
    groups = []

    # Going backwards, a node joins the first group that reads it. Waiting until then delays no other reader.
    for position, node in reversed(list(enumerate(graph.nodes))):
        kind, value = kind_of(node), node.outputs[0]
        first = min(readers[value], key=lambda group: group.position, default=None)
        due = needed_by.get(value, len(graph.nodes))
        # What follows one product is better off as its epilogue than as part of another's.
        rival = first is not None and first.source is not None and not products.isdisjoint(node.inputs)
        # So is all that turns integer sums into bytes, which take a quarter of the memory.
        rival |= first is not None and value in requantized and (first.whole_rows or first.source is not None)
        if first is not None and first.position < due and not rival and _fits(node, domains[value], first):
            group = first
        else:
            group = Group(domains[value], position)
            groups.append(group)
        if kind is Kind.VIEW:
            due = min(due, first.position) if first else due
            needed_by[node.inputs[0]] = min(due, needed_by.get(node.inputs[0], due))
        for output in node.outputs:
            home[output] = group
            group.reads.pop(output, None)
            if output in results or output in needed_by or readers[output] != {group}:
                group.writes.append(output)
        if kind in _FUSED:
            group.nodes.append(node)
            group.reads.update(dict.fromkeys(node.inputs))
            group.whole_rows |= kind is not Kind.ELEMENTWISE or value.shape != group.domain
        else:
            group.source = node
        if kind is not Kind.VIEW:
            for x in node.inputs:
                readers[x].add(group)
                if kind not in _FUSED:
                    needed_by[x] = min(group.position, needed_by.get(x, group.position))

    groups.reverse()
    for group in groups:
        group.nodes.reverse()
    return _join_siblings(_join_attention(graph, groups, home), results)


def _requantized(graph: Graph) -> set[Value]:
    """The casts of floats to bytes that follow a product of bytes through elementwise work alone."""
    following, casts = set[Value](), set[Value]()
    for node in graph.nodes:
        follows = kind_of(node) is Kind.ELEMENTWISE and not following.isdisjoint(node.inputs)
        if follows or node.op in ("matmul_bytes", "convolve_bytes"):
            following.add(node.output)
        if (
            follows
            and node.op == "cast"
            and node.output.dtype.itemsize == 1
            and node.inputs[0].dtype.kind == "f"
        ):
            casts.add(node.output)
    return casts


def _domains(graph: Graph) -> dict[Value, Shape]:
    """What follows from a reduction keeps the domain of its rows."""
    domains: dict[Value, Shape] = {}
    for node in graph.nodes:
        kind, domain = kind_of(node), node.outputs[0].shape
        if kind is Kind.REDUCTION:
            domain = node.inputs[0].shape
        elif kind is Kind.ELEMENTWISE:
            inherited = (domains.get(x, domain) for x in node.inputs if x.shape == domain)
            domain = next((shape for shape in inherited if shape != domain), domain)
        domains[node.outputs[0]] = domain
        domains.update({y: y.shape for y in node.outputs[1:]})
    return domains


def _has_room(node: Node, group: Group) -> bool:
    count = len(group.reads) + len(group.writes) + len(node.inputs)
    if count <= _MAX_OPERANDS:
        return True
    plain = kind_of(node) is Kind.ELEMENTWISE and group.source is None and not group.whole_rows
    scalars = sum(x.weight is not None and not x.shape for x in group.reads)
    return (
        plain
        and node.output.shape == group.domain
        and count <= min(_MAX_OPERANDS + scalars, _MAX_WITH_SCALARS)
    )


def _fits(node: Node, domain: Shape, group: Group) -> bool:
    if domain != group.domain or node.outputs[0] not in group.reads:
        return False
    if not _has_room(node, group):
        return False
    if kind_of(node) in WITH_EPILOGUE:
        return group.source is None and not group.whole_rows
    if kind_of(node) is Kind.REDUCTION and not group.whole_rows and has_few_long_rows(domain):
        return False  # The group's work would no longer be shared out.
    plain = kind_of(node) is Kind.ELEMENTWISE and node.output.shape == domain
    return kind_of(node) in _FUSED and len(group.nodes) < _MAX_NODES and (plain or group.source is None)


def _join_siblings(groups: list[Group], results: set[Value]) -> list[Group]:
    """Neighbours that read the same elements, as the two halves of a rotation do, take one pass over them."""
    joined: list[Group] = []
    for group in groups:
        if joined and _are_siblings(earlier := joined[-1], group, results):
            earlier.nodes += group.nodes
            earlier.reads |= group.reads
            earlier.writes += group.writes
        else:
            joined.append(group)
    return joined


def _are_siblings(first: Group, second: Group, results: set[Value]) -> bool:
    if first.domain != second.domain or any(each.source or each.whole_rows for each in (first, second)):
        return False
    writes = first.writes + second.writes
    return (
        any(x.shape == first.domain and x in first.reads for x in second.reads)
        and second.reads.keys().isdisjoint(first.writes)
        # A result keeps a step of its own, which may write it over a donated input.
        and results.isdisjoint(writes)
        and len(first.reads | second.reads) + len(writes) <= _MAX_OPERANDS
        and len(first.nodes) + len(second.nodes) <= _MAX_NODES
    )


def _join_attention(graph: Graph, groups: list[Group], home: dict[Value, Group]) -> list[Group]:
    """Find a product, a program over its rows and a product of those, where nothing else needs the rows."""
    uses: dict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            uses[x].append(node)
    for x in graph.results:
        uses[x].append(None)

    absorbed = set()
    for group in groups:
        if group.source is None or group.source.op != "matmul":
            continue
        weights = group.source.inputs[0]
        rows = home.get(weights)
        if rows is None or not rows.whole_rows or rows.writes != [weights] or len(uses[weights]) > 1:
            continue
        if not (weights.shape == rows.domain and rows.domain[:-1] == group.domain[:-1]):
            continue
        for scores in rows.reads:
            first = home.get(scores)
            if (
                first is None
                or first.source is None
                or first.source.op != "matmul"
                or first.nodes
                or first.scores
            ):
                continue
            alike = (scores.shape, scores.dtype) == (weights.shape, weights.dtype)
            # Weights are packed for products of their own, which share them out among the threads.
            computed = first.source.inputs[1].weight is None and group.source.inputs[1].weight is None
            private = all(reader in rows.nodes for reader in uses[scores])
            if alike and computed and private and kind_of(rows.nodes[-1]) is Kind.ELEMENTWISE:
                rows.source, rows.writes, group.scores = first.source, [], rows
                del rows.reads[scores]
                absorbed |= {first, rows}
                break
    return [group for group in groups if group not in absorbed]
