import itertools

import pytest

from oxfuse.graph import dims
from oxfuse.graph.formulas import formulas
from oxfuse.graph.sizes import Guard, Sizes

m, n = dims.symbol("m"), dims.symbol("n")
POINTS = [{"m": a, "n": b} for a, b in itertools.product([0, 1, 2, 7, 2**31, 2**53], repeat=2)]


def test_entries_are_what_python_computes_wrapped_to_64_bits():
    entries = [5, -(2**70), m, 3 * m * n - 2 * n + 1, (m - 9) // 4, (m - 9) // (n - 2), m * m * n // (n + 3)]
    entries += [
        dims.minimum(m * n, 6),
        dims.clamp(m - n, -3, 5),
        dims.broadcast(m, n),
        dims.maximum(m * n, 2**64),
    ]
    code = formulas(entries)
    for point in POINTS:
        wanted = [Sizes(point)[dim] % 2**64 for dim in entries]
        assert [entry % 2**64 for entry in code.entries(point).tolist()] == wanted


@pytest.mark.parametrize("relation", ["equals", "is at most", "stretches to"])
def test_python_is_asked_only_where_a_guard_fails(relation):
    guard, asked = Guard(m, relation, n), []
    code = formulas((), lambda sizes: asked.append(sizes.symbols), [guard])
    for point in POINTS:
        code.entries(point)
    assert asked == [point for point in POINTS if not guard.holds(Sizes(point))]


def test_an_empty_axis_does_not_hide_a_large_volume():
    asked = []
    code = formulas((), lambda sizes: asked.append(sizes.symbols), volumes=[((m, n), 14)])
    for point in POINTS:
        code.entries(point)
    assert asked == [point for point in POINTS if max(point["m"], 1) * max(point["n"], 1) > 14]
