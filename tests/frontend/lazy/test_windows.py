"""Reading parts of tensors, and what a read keeps."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.frontend.lazy import plans
from oxfuse.frontend.lazy.history import MAX_SYMBOLIC_OFFSETS

X = np.arange(120_000, dtype=np.float32).reshape(40, 50, 60)
KEYS = [
    3,
    -1,
    (2, 3, 4),
    np.s_[..., 7],
    np.s_[::-1],
    np.s_[5:1:-2, None, 3:],
    np.s_[None, ..., None],
    (),
    np.s_[9:2],
]


@pytest.fixture
def compiled(monkeypatch):
    """The structures that are compiled."""
    found, original = [], plans._compile
    monkeypatch.setattr(plans, "_models", type(plans._models)())
    monkeypatch.setattr(plans, "_compile", lambda *args: found.append(args[0]) or original(*args))
    return found


def test_a_window_has_numpys_elements(on, holds):
    realized = ox.tensor(X)
    parts = [source[key] for source in (realized, realized * 1) for key in KEYS]
    ox.realize(*parts, **on)
    for part, key in zip(parts, KEYS * 2):
        holds(part, X[key])
        assert not np.asarray(part).flags.writeable


def test_reading_elements_compiles_only_the_tensor(compiled):
    doubled = ox.tensor(X) * 2
    assert [float(doubled[i, i + 1, -i]) for i in range(9)] == [2 * X[i, i + 1, -i] for i in range(9)]
    assert len(compiled) == 1


def test_new_offsets_compile_nothing(on, compiled, holds):
    for source in (ox.tensor(X), ox.tensor(X) * 1):
        for i in range(4):
            total = source[:, i : i + 20, 59 - i :: -15].max() + source[i, i, i]
            ox.realize(total, **on)
            holds(total, X[:, i : i + 20, 59 - i :: -15].max() + X[i, i, i])
    assert len(compiled) == 2


def test_a_long_chain_of_slices_has_a_bounded_number_of_symbols(compiled):
    x = ox.arange(300)
    for _ in range(298):
        x = x[1:]
    assert x.tolist() == [298, 299]
    assert (
        sum(isinstance(size, str) for shape, _ in compiled[0].inputs for size in shape)
        == MAX_SYMBOLIC_OFFSETS
    )


def test_assigning_at_a_new_index_compiles_nothing(compiled):
    x = ox.tensor(np.zeros((9, 2), np.int64))
    for i in range(4):
        x[i, 1] = i
        ox.realize(x)
    assert (x[:4, 1].tolist(), len(compiled)) == ([0, 1, 2, 3], 1)


def test_a_huge_broadcast_is_not_stored_for_an_element():
    huge = ox.broadcast_to(ox.arange(10**5) + 1, (10**5, 10**5))
    assert [int(huge[7, i]) for i in range(3)] == [1, 2, 3]
    assert not huge.is_realized


def test_a_loop_that_reads_its_loss_does_not_start_over(compiled):
    x = ox.zeros(3)
    for step in range(1, 30):
        x = x + 1
        assert float(x.sum()) == 3 * step
    assert len(compiled) <= 4


def test_a_first_read_stores_nothing_on_the_way_but_the_results_of_one_call():
    between = ox.tensor(X[0, 0]) + 1
    low, high = ox.split(between * 2, 2)
    assert low.sum().item() == 930
    assert high.is_realized
    assert not between.is_realized


def test_results_that_nobody_holds_are_not_stored(compiled):
    step, a, b = ox.jit(lambda a, b: (a + b, a - b)), ox.ones(2), ox.zeros(2)
    for _ in range(6):
        a, b = step(a, b)
    assert (a.tolist(), b.tolist()) == ([8, 8], [0, 0])
    assert [len(structure.results) for structure in compiled] == [2]


def test_printing_shows_the_values(monkeypatch):
    assert (str(ox.arange(3) * 2), f"{ox.ones(()) / 2}") == ("[0 2 4]", "0.5")
    monkeypatch.setattr("sys.ps1", ">>> ", raising=False)
    assert repr(ox.arange(2)) == "Tensor([0, 1], dtype=int64)"
