"""The contract suite catches the faults that fast kernels tend to have."""

from functools import partial

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.reference.rules import RULES
from oxfuse.numerics.arithmetic import fma
from oxfuse.testing import Target, check_backend, contract_checks


class Wrong(ox.Backend):
    """Computes some float32 primitives by the given rules, and leaves the rest to the reference."""

    name = "wrong"

    def __init__(self, **rules):
        self.rules = rules

    def supports(self, node):
        return node.op in self.rules and node.inputs[0].dtype == np.float32

    def compile(self, graph, **options):
        return Program(graph, self.rules)


class Program:
    def __init__(self, graph, rules):
        self.graph, self.rules = graph, rules

    def run(self, inputs):
        arrays = {value: value.data for value in self.graph.constants} | dict(
            zip(self.graph.arguments, inputs)
        )
        for node in self.graph.nodes:
            arrays[node.output] = self.rules[node.op](*map(arrays.get, node.inputs), **node.attributes)
        return [np.asarray(arrays[value], value.dtype) for value in self.graph.results]


def blocked_matmul(a, b, block):
    starts = range(0, max(a.shape[-1], 1), block)
    return sum(RULES["matmul"](a[..., k : k + block], b[..., k : k + block, :]) for k in starts)


def chained_matmul(a, b, step):
    total = np.zeros_like(a[..., :0] @ b[..., :0, :])
    for k in range(a.shape[-1]):
        total = step(a[..., :, k, None], b[..., k, None, :], total)
    return total


def matmul_without_last_column_of_a_tile(a, b):
    product = RULES["matmul"](a, b)
    if product.shape[-2:] == (11, 33):
        product[..., -1] = 0
    return product


def sum_in_lanes(x, axes, lanes, dtype=np.float64):
    rows = np.moveaxis(x, axes, range(len(axes))).astype(dtype)
    totals = np.zeros((lanes, *rows.shape[len(axes) :]), dtype)
    terms = rows.reshape(-1, *totals.shape[1:])
    for start in range(0, len(terms), lanes):
        totals[: len(terms) - start] += terms[start : start + lanes]
    while len(totals) > 1:
        totals = np.add(*np.split(totals, 2))
    return np.expand_dims(totals[0], axes)


def flushing(op):
    def rule(*operands):
        result = RULES[op](*operands)
        return np.where(abs(result) < np.finfo(np.float32).smallest_normal, result * 0, result)

    return rule


def reusing_buffers(op):
    buffers = {}

    def rule(*operands):
        result = RULES[op](*operands)
        buffer = buffers.setdefault(result.shape, np.array(result))
        buffer[...] = result
        return buffer

    return rule


@pytest.mark.parametrize(
    ("rules", "check"),
    [
        ({"matmul": partial(blocked_matmul, block=256)}, "a_product_is_one_chain_of_fused_steps"),
        ({"multiply": flushing("multiply")}, "subnormals_are_kept"),
        ({"maximum": reusing_buffers("maximum")}, "outputs_share_memory_with_nothing"),
    ],
    ids=["blocked sums", "flushed subnormals", "aliased outputs"],
)
def test_a_wrong_backend_fails_the_suite(rules, check):
    with pytest.raises(AssertionError, match=f"`wrong` fails the check `{check}`: output"):
        check_backend(Wrong(**rules))


FAULTS = [
    ("a_chain_continues_across_blocks", "matmul", partial(blocked_matmul, block=1024)),
    ("a_chain_ends_after_a_chunk", "matmul", partial(chained_matmul, step=fma)),
    ("a_zero_product_is_positive", "matmul", partial(chained_matmul, step=fma)),
    (
        "a_product_is_one_chain_of_fused_steps",
        "matmul",
        partial(chained_matmul, step=lambda a, b, c: a * b + c),
    ),
    (
        "a_product_skips_no_term",
        "matmul",
        partial(chained_matmul, step=lambda a, b, c: np.where(a, fma(a, b, c), c)),
    ),
    ("tile_edges_with_constant_weights", "matmul", matmul_without_last_column_of_a_tile),
    ("tile_edges_with_fed_operands", "matmul", matmul_without_last_column_of_a_tile),
    ("masked_padding_changes_no_real_position", "matmul", partial(blocked_matmul, block=16)),
    ("subnormals_are_kept", "matmul", flushing("matmul")),
    ("a_sum_has_32_lanes_of_float64", "sum", partial(sum_in_lanes, lanes=16)),
    ("a_sum_has_32_lanes_of_float64", "sum", partial(sum_in_lanes, lanes=32, dtype=np.float32)),
    ("sums_of_every_length", "sum", partial(sum_in_lanes, lanes=64)),
    ("sums_longer_than_a_chunk", "sum", partial(sum_in_lanes, lanes=32)),
    ("sums_follow_row_major_order_over_any_axes", "sum", lambda x, axes: sum_in_lanes(x, axes[::-1], 32)),
    ("relu_of_zeros_infinities_and_nan", "maximum", lambda a, b: np.where(a < b, b, a)),
    ("relu_of_zeros_infinities_and_nan", "maximum", lambda a, b: np.where(a > b, a, b)),
    ("nothing_is_contracted_or_reassociated", "divide", lambda a, b: a * (1 / b)),
    ("nothing_is_contracted_or_reassociated", "fma", lambda a, b, c: a.astype(np.float64) * b + c),
    ("every_elementwise_primitive_on_edge_values", "round", lambda x: np.copysign(np.floor(x + 0.5), x)),
    ("extremes_by_hand", "argmax", partial(np.argmax, keepdims=True)),
    ("an_extreme_is_found_in_any_position", "max", lambda x, axes: np.fmax.reduce(x, axes, keepdims=True)),
    ("every_reduction_and_scan", "cumulative_sum", np.cumsum),
    ("an_index_out_of_range_is_refused_and_the_model_lives_on", "take", partial(np.take, mode="wrap")),
]


@pytest.mark.parametrize(("check", "op", "rule"), FAULTS, ids=[f"{op}-{check}" for check, op, _ in FAULTS])
def test_a_check_catches_the_fault_that_it_is_for(check, op, rule):
    with pytest.raises(AssertionError, match=r"differs in|was not raised"):
        contract_checks()[check](Target(Wrong(**{op: rule})))


def test_random_graphs_find_a_fault_and_print_a_recipe_and_its_graph():
    with pytest.raises(AssertionError, match="differs in") as caught:
        contract_checks()["random_graphs"](Target(Wrong(matmul=partial(blocked_matmul, block=2))))
    notes = "\n".join(caught.value.__notes__)
    assert "recipe=[(" in notes
    assert "= matmul(" in notes
