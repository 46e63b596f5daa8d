"""Replaces chains of a fused program's nodes with one loop each.

The loops give the bits of the nodes that they replace, and save storing a tile after each.
"""

from collections.abc import Sequence

from oxfuse.backends.cpu.byte_chains import BYTES, ByteChains
from oxfuse.backends.cpu.float_chains import FloatChains
from oxfuse.backends.cpu.instructions import Chain
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.plan.steps import FusedProgram


def with_chains(program: FusedProgram, isa: str) -> Sequence[Node | Chain]:
    """The program's work in order. A node inside a chain stays only if something else needs it."""
    if len(program.nodes) < 2:
        return program.nodes
    producers = {
        node.output: node
        for node in program.nodes
        if kind_of(node) is Kind.ELEMENTWISE and node.output.shape == program.domain
    }
    of_bytes = any(x.dtype in BYTES for node in program.nodes for x in (*node.inputs, node.output))
    finder = (ByteChains if of_bytes else FloatChains)(program, producers, isa)
    needed, work = {*program.stores, program.nodes[-1].output}, list[Node | Chain]()
    for node in reversed(program.nodes):
        if node.output in needed:
            chain = finder.ending_in(node.output)
            work.append(chain or node)
            needed.update(chain.tiles + chain.numbers if chain else node.inputs)
    return work[::-1]
