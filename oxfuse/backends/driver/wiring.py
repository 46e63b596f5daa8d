"""Finds the loops that a backend can run in one call: one segment, whose sizes never change."""

from oxfuse.backends.driver.segments import Segment
from oxfuse.backends.executable import Wiring
from oxfuse.graph.model import Graph


def wire(body: Graph, only: Segment, carried: int) -> Wiring | None:
    if only.graph.arguments != body.arguments or any(node.new_symbols for node in only.graph.nodes):
        return None
    place = {value: i for i, value in enumerate(only.graph.results)}
    go_on, stacked = body.results[0], body.results[1 + carried :]
    changing = {i: body.results[i] for i in range(1, 1 + carried) if body.results[i] is not body.arguments[i]}
    if not all(value in place for value in (*changing.values(), *stacked)):
        return None
    if any(value.shape != body.arguments[i].shape for i, value in changing.items()):
        return None
    # Rows are allocated beforehand, so a loop that stacks them must not stop early.
    if not (go_on in place and not stacked) and not (go_on.data is not None and go_on.data):
        return None
    following = {i: place[value] for i, value in changing.items()}
    return Wiring(place.get(go_on), carried, following, [place[value] for value in stacked])
