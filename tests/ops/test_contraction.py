import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import InvalidAttribute, ShapeRule

EQUATIONS = [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("ij, jk", (2, 3), (3, 4)),
    ("ba", (2, 3)),
    ("aB,Bc,A", (2, 3), (3, 4), (2,)),
    ("ii", (3, 3)),
    ("iji->ij", (3, 2, 3)),
    ("iii,i->", (3, 3, 3), (3,)),
    (",i,->i", (), (3,), ()),
    ("i,j", (2,), (3,)),
    ("ijk,ikl->li", (2, 3, 4), (2, 4, 5)),
    ("abc,cbd", (2, 3, 4), (4, 3, 2)),
    ("...ij,...jk", (2, 1, 2, 3), (4, 3, 2)),
    ("i...i,j...->j...", (3, 2, 3), (4, 5, 1)),
    ("ij,ij->i", (2, 1), (1, 3)),
    ("ij,jk", (2, 0), (0, 3)),
    ("ab,bc,cd,da,b->b", (2, 3), (3, 4), (4, 2), (2, 2), (3,)),
]


@pytest.mark.parametrize(("dtype", "symbolic"), [("float32", False), ("float64", True), ("int8", False)])
def test_equations_mean_what_they_do_in_numpy(like_numpy, rng, dtype, symbolic):
    arrays = [rng.integers(-4, 5, shape).astype(dtype) for _, *shapes in EQUATIONS for shape in shapes]

    def contract(xp, *operands):
        remaining = iter(operands)
        return [xp.einsum(text, *(next(remaining) for _ in shapes)) for text, *shapes in EQUATIONS]

    like_numpy(contract, *arrays, symbolic=symbolic)


def test_types_promote_and_booleans_stay_booleans(like_numpy, rng):
    def contract(xp, flags, counts):
        return [xp.einsum("ij,kj", flags, flags), xp.einsum("ij->i", flags), xp.einsum("ij,j", flags, counts)]

    like_numpy(contract, rng.random((4, 3)) < 0.3, np.arange(3, dtype=np.int16))


def test_labels_may_follow_each_operand(like_numpy, rng):
    def contract(xp, a, b):
        return [xp.einsum(a, [..., 30, 0], b, [0, 1]), xp.einsum(a, [2, 1, 0], b, [0, 3], [3, 2])]

    like_numpy(contract, rng.integers(9, size=(2, 3, 4)), rng.integers(9, size=(4, 5)))


def test_dot_contracts_as_in_numpy(like_numpy, rng):
    def contract(xp, a, b):
        pairs = (a, b), (a[0], b[0]), (a, b[0, :, 0]), (a[0, 0], b), (a, b[0, 0, 0])
        return [*(xp.dot(*pair) for pair in pairs), a.dot(b), np.dot(a, b)]

    like_numpy(contract, rng.integers(9, size=(2, 3, 4)), rng.integers(9, size=(5, 4, 2)), symbolic=True)


def digests(function, *arrays):
    return list(map(ox.digest, ox.jit(function)(*arrays)))


@pytest.fixture
def matrices(rng):
    """For which it is far cheaper to start on the right."""
    return [rng.normal(size=shape).astype(np.float32) for shape in ((40, 30), (30, 50), (50, 2))]


def test_operands_contract_from_the_left_whatever_that_costs(matrices):
    found, left, right = digests(
        lambda a, b, c: (ox.einsum("ij,jk,kl", a, b, c), a @ b @ c, a @ (b @ c)), *matrices
    )
    assert found == left != right


def test_a_path_from_numpy_sets_the_order(matrices):
    path, _ = np.einsum_path("ij,jk,kl", *matrices, optimize="optimal")
    assert path == ["einsum_path", (1, 2), (0, 1)]
    found = digests(
        lambda a, b, c: (
            *(ox.einsum("ij,jk,kl", a, b, c, optimize=p) for p in (path, path[1:])),
            a @ (b @ c),
        ),
        *matrices,
    )
    assert len(set(found)) == 1


@pytest.mark.parametrize("search", [False, "greedy", "optimal"])
def test_every_path_of_numpy_gives_the_same_sums(rng, search):
    for text, *shapes in EQUATIONS:
        arrays = [rng.integers(-4, 5, shape) for shape in shapes]
        path, _ = np.einsum_path(text, *arrays, optimize=search)
        found = ox.einsum(text, *arrays, optimize=path).numpy()
        np.testing.assert_array_equal(found, np.einsum(text, *arrays), text, strict=True)


def test_a_contraction_is_one_matrix_product():
    specs = ox.Spec(["b", "q", 4, 8]), ox.Spec(["b", "k", 4, 8])
    graph = ox.optimize(ox.trace(lambda q, k: ox.einsum("bqhd,bkhd->bhqk", q, k), *specs)).graph
    assert [node.op for node in graph.nodes if node.op != "transpose"] == ["matmul"]


@pytest.mark.parametrize(
    ("text", "path", "error", "message"),
    [
        ("ij", False, InvalidAttribute, "describes 1 operands, not 2"),
        ("i1,ij", False, InvalidAttribute, "letters"),
        ("ij,ij->ii", False, InvalidAttribute, "repeats a subscript"),
        ("ij,ij->k", False, InvalidAttribute, "a new one"),
        ("ijk,ij", False, ShapeRule, "do not fit the shape"),
        ("ii,ij", False, ShapeRule, "unequal axes"),
        ("ij,jk", False, ShapeRule, "the subscript 'j'"),
        ("ij,ij", "greedy", InvalidAttribute, "einsum_path"),
        ("ij,ij", [(0, 2)], InvalidAttribute, "does not choose among 2"),
        ("ij,ij", [(0,)], InvalidAttribute, "leaves 2 operands"),
    ],
)
def test_a_bad_equation_or_path_is_refused(text, path, error, message):
    with pytest.raises(error, match=message):
        ox.einsum(text, ox.ones((2, 3)), ox.ones((2, 3)), optimize=path)
