import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import GraphLimit, InvalidAttribute, TensorLimit, WorkLimit

# A [4, 3] input times a [3, 5] constant, and what that needs of each limit.
PRODUCT = ("MatMul", {"b": np.ones((3, 5), "f")})
NEEDS = [
    ("max_values", 3, GraphLimit),
    ("max_rank", 2, TensorLimit),
    ("max_elements", 20, TensorLimit),
    ("max_bytes", 80, TensorLimit),
    ("max_macs", 60, WorkLimit),
]


def facts(caught):
    return caught.value.limit, caught.value.allowed, caught.value.found


@pytest.mark.parametrize(("limit", "needed", "error"), NEEDS)
def test_a_graph_may_reach_a_limit_but_not_pass_it(chain, limit, needed, error):
    assert chain([4, 3], PRODUCT, limits=ox.Limits(**{limit: needed})).outputs[0].shape == (4, 5)
    with pytest.raises(error, match=limit) as caught:
        chain([4, 3], PRODUCT, limits=ox.Limits(**{limit: needed - 1}))
    assert facts(caught) == (limit, needed - 1, needed)


@pytest.mark.parametrize(("limit", "needed", "error"), NEEDS)
def test_limits_given_to_compile_hold_a_built_graph(chain, limit, needed, error):
    graph, limits = chain([4, 3], PRODUCT), ox.Limits(**{limit: needed - 1})
    with pytest.raises(error):
        ox.compile(graph, "reference", limits=limits).run([np.ones((4, 3), "f")])


@pytest.mark.parametrize(("limit", "needed", "error"), NEEDS[2:])
def test_symbolic_sizes_are_checked_before_each_run(chain, limit, needed, error):
    model = ox.compile(chain(["n", 3], PRODUCT, limits=ox.Limits(**{limit: needed})), "reference")
    assert model.run([np.ones((4, 3), "f")])[0].shape == (4, 5)
    with pytest.raises(error) as caught:
        model.run([np.ones((5, 3), "f")])
    assert facts(caught) == (limit, needed, needed // 4 * 5)


def test_a_size_taken_from_data_is_checked_before_it_is_allocated(builder):
    filled = builder.node("filled", "ConstantOfShape", [builder.input("shape", [2], "int64")])
    model = ox.compile(builder.finish([filled]), "reference")
    with pytest.raises(TensorLimit) as caught:
        model.run([[2**30, 2**30]])
    assert caught.value.node == "filled"


def test_multiply_adds_are_summed_over_the_graph(chain):
    square = ("MatMul", {"b": np.ones((3, 3), "f")})
    with pytest.raises(WorkLimit) as caught:
        chain([3, 3], square, square, limits=ox.Limits(max_macs=53))
    assert (caught.value.node, caught.value.found) == ("n1", 54)


def test_an_empty_tensor_must_still_be_addressable(builder):
    with pytest.raises(TensorLimit, match="cannot be addressed"):
        builder.input("x", [0, 2**40, 2**40])


def test_the_defaults_admit_a_product_of_large_matrices(builder):
    a, b = builder.input("a", [100_000, 16_384]), builder.input("b", [16_384, 250_000])
    assert builder.node("product", "MatMul", [a, b]).shape == (100_000, 250_000)


@pytest.mark.parametrize("value", [-1, 2.5, "3", None])
def test_a_limit_is_a_whole_number(value):
    with pytest.raises(InvalidAttribute, match="max_rank"):
        ox.Limits(max_rank=value)


def test_limits_of_another_type_are_refused_wherever_they_are_taken(chain):
    graph = chain([2], ("Relu", {}))
    for call in (
        lambda: ox.GraphBuilder(23),
        lambda: ox.compile(graph, limits={"max_rank": 2}),
        lambda: ox.load(b"{}", limits=5),
        lambda: ox.trace(abs, ox.Spec([2]), limits=5),
    ):
        with pytest.raises(InvalidAttribute, match=r"ox\.Limits"):
            call()
