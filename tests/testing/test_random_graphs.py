"""The random graphs reach everything that a backend could get wrong."""

import pytest

from oxfuse._kernels.decoding import Form
from oxfuse.backends import planning
from oxfuse.backends.cpu import addressing, executable, post_ops, small_loops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import CASTABLE
from oxfuse.graph.primitives import PRIMITIVES
from oxfuse.plan.slots import assign_slots
from oxfuse.plan.steps import Attention, Fused
from oxfuse.testing import Target
from oxfuse.testing.fuzz.recipes import numbered_recipe, random_case


@pytest.fixture(scope="module")
def cases():
    return [random_case(number, numbered_recipe(number)) for number in range(300)]


def nodes_in(graph):
    for node in graph.nodes:
        yield node
        for body in node.bodies:
            yield from nodes_in(body)


@pytest.mark.slow
def test_every_primitive_and_type_is_drawn(cases):
    # One move stands for many primitives, so it needs more turns than a short list gives it.
    wide = [
        (name, seed) for name in ("elementwise", "function", "cast", "along_an_axis") for seed in range(3)
    ]
    drawn = [*cases, *(random_case(number, wide) for number in range(100))]
    nodes = [node for case in drawn for node in nodes_in(case.graph)]
    assert PRIMITIVES.keys() - {node.op for node in nodes} == set()
    assert CASTABLE - {x.dtype for node in nodes for x in node.inputs} == set()


@pytest.mark.slow
def test_every_kind_of_symbolic_size_is_drawn(cases):
    sliced = (random_case(number, [("window", seed) for seed in range(3)]) for number in range(50))
    sizes = {dim for case in (*cases, *sliced) for value in case.graph.values for dim in value.shape}
    terms = [factors for dim in sizes if isinstance(dim, dims.Expr) for factors in dim.terms]
    assert len({factor.function for factors in terms for factor in factors}) == 5
    assert any(len(factors) > 1 for factors in terms)


@pytest.mark.slow
def test_every_fusion_is_drawn_and_keeps_the_bits(cases, monkeypatch):
    seen, is_post_op = set(), post_ops._is_post_op

    def spy_on_post_ops(node, *rest):
        if found := is_post_op(node, *rest):
            seen.add(f"{node.op} in registers")
        return found

    def spy_on_slots(plan, **options):
        slots = assign_slots(plan, **options)
        for step in plan.steps:
            buffers = {view.buffer for view in step.views()}
            kind = (
                "attention"
                if isinstance(step, Attention)
                else "program"
                if isinstance(step, Fused)
                else step.nodes[0].op
            )
            if step.program and step.program.nodes:
                seen.add("rows" if step.program.whole_rows else f"{kind} with an epilogue")
            seen.update(f"{kind} overwrites" for slot in slots if len(buffers.intersection(slot)) > 1)
        return slots

    monkeypatch.setattr(post_ops, "_is_post_op", spy_on_post_ops)
    monkeypatch.setattr(executable, "assign_slots", spy_on_slots)
    for case in cases:
        case.check(Target("cpu"), [{}])
    sources = "matmul", "matmul_bytes", "convolve", "window_sum", "window_max", "attention"
    wanted = {
        "rows",
        *(f"{kind} with an epilogue" for kind in sources),
        *(f"{kind} overwrites" for kind in ("program", "matmul", "convolve")),
        *(f"{op} in registers" for op in ("add", "subtract", "multiply", "maximum", "minimum", "cast")),
    }
    assert wanted - seen == set()


def noting(monkeypatch, module, name):
    """A list that gets the arguments and the result of each call."""
    calls, function = [], getattr(module, name)

    def spy(*arguments):
        calls.append((*arguments, function(*arguments)))
        return calls[-1][-1]

    monkeypatch.setattr(module, name, spy)
    return calls


def check_alone(move, count):
    for number in range(count):
        random_case(number, [(move, 1)]).check(Target("cpu"), [{}])


def test_every_form_of_weight_reaches_a_kernel_undecoded(monkeypatch):
    calls = noting(monkeypatch, addressing, "Decoder")
    check_alone("encoded_layer", 40)
    assert {matrix.form for matrix, *_ in calls} == set(Form)


def test_loops_run_both_on_the_small_machine_and_as_plans(monkeypatch):
    calls = noting(monkeypatch, small_loops, "lower_small_loop")
    check_alone("small_loop", 20)
    check_alone("scan_over_rows", 5)
    small = [loop for *_, loop in calls if loop]
    assert 10 < len(small) < len(calls)
    assert {written for loop in small for *_, written in loop.tables} == {False, True}


def test_donated_inputs_are_taken_over_and_overwritten(monkeypatch):
    calls = noting(monkeypatch, planning, "_takeovers")
    check_alone("update_state", 20)
    assert {bool(skipped) for *_, (taken, skipped) in calls if taken} == {False, True}


def test_no_graph_breaks_a_guard_inside_a_body():
    # This one draws an arg-min, in a scan, along an axis that is empty in the first run.
    assert len(random_case(20671, numbered_recipe(20671)).wanted) == 3
