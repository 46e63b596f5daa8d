"""Puts the nodes of a file in an order that can be run."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from oxfuse.errors import Cycle, DuplicateName, UnknownReference
from oxfuse.graph.model import Origin
from oxfuse.onnx.files import initializers
from oxfuse.onnx.messages import GraphProto, NodeProto


def origin_of(node: NodeProto) -> Origin:
    return Origin(node.name or next(filter(None, node.output), ""), node.op_type)


def subgraphs(node: NodeProto) -> dict[str, GraphProto]:
    return {each.name: each.g for each in node.attribute if each.has("g")} if node.attribute else {}


def names_read(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and the outer names that its subgraphs use."""
    yield from filter(None, node.input)
    for graph in subgraphs(node).values():
        own = {info.name for info in graph.input} | dict(initializers(graph)).keys()
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in names_read(inner) if name not in own)
        yield from (info.name for info in graph.output if info.name not in own)


def in_order(nodes: Sequence[NodeProto], defined: Collection[str], outer: Collection[str]) -> list[int]:
    """The nodes' numbers in the file's own order, except that each comes after those that it reads."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in defined:
                raise origin_of(node).blame(DuplicateName(f"`{name}` is defined twice", name=name))
            producers[name] = index

    readers = defaultdict(list)
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in names_read(node):
            if name in producers:
                readers[producers[name]].append(index)
                waiting[index] += 1
            elif name not in defined and name not in outer:
                raise origin_of(node).blame(UnknownReference(f"nothing defines `{name}`", name=name))

    ready = [index for index, count in enumerate(waiting) if count == 0]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(index)
        for reader in readers[index]:
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting) if count)
        raise origin_of(stuck).blame(Cycle("it depends on a cycle of nodes"))
    return order
