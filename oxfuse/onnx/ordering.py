"""Puts the nodes of a file in an order that can be run."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence

import onnx

from oxfuse.errors import Cycle, DuplicateName, UnknownReference
from oxfuse.graph.model import Origin


def origin_of(node: onnx.NodeProto) -> Origin:
    # Protobuf hands over a name that is not UTF-8 as bytes.
    return Origin(str(node.name or next(filter(None, node.output), "")), str(node.op_type))


def in_order(nodes: Sequence[onnx.NodeProto], defined: Collection[str]) -> list[onnx.NodeProto]:
    """The nodes in the file's own order, except that each comes after those that it reads."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in defined:
                raise origin_of(node).blame(DuplicateName(f"`{name}` is defined twice", name=name))
            producers[name] = index

    readers = defaultdict(list)
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in filter(None, node.input):
            if name in producers:
                readers[producers[name]].append(index)
                waiting[index] += 1
            elif name not in defined:
                raise origin_of(node).blame(UnknownReference(f"nothing defines `{name}`", name=name))

    ready = [index for index, count in enumerate(waiting) if count == 0]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting) if count)
        raise origin_of(stuck).blame(Cycle("it depends on a cycle of nodes"))
    return order
