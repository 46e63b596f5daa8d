import gc
import pickle
import signal
import sys

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.runtime.model import run_donating

GROWING = """(int64 n, float[k] x) => (float[?] y, int64[?] numbers) {
    y, numbers = Loop(n, "", x) <body = g (int64 i, bool c, float[?] a) => (bool c, float[?] b, int64 i) {
        b = Concat<axis = 0>(a, x)
    }>
}"""


def choice(then, otherwise, after="y = Neg(z)", shape="n"):
    return f"""(bool c, float[{shape}] x) => (float y) <int64[1] zero = {{0}}, int64[1] three = {{3}}> {{
        {after}
        z = If(c) <then_branch = t () => (float a) {{ {then} }},
                   else_branch = e () => (float a) {{ {otherwise} }}>
    }}"""


def test_branches_may_differ_in_size(runner, late_graphs):
    run = runner(choice("a = Identity(x)", "a = Concat<axis = 0>(b, x)  b = Abs(x)"))
    assert (run(True, [-1, 2]), run(False, [-1, 2])) == ([[1, -2]], [[-1, -2, 1, -2]])
    assert not late_graphs


def test_branches_may_differ_in_rank(runner):
    run = runner(choice("a = Identity(x)", "a = Unsqueeze(x, zero)"))
    assert (run(True, [1]), run(False, [1])) == ([[-1]], [[[-1]]])


@pytest.mark.parametrize("shape", ["n", "2"])
def test_a_branch_that_does_not_fit_fails_only_if_it_runs(runner, shape):
    run = runner(choice("[bad] a = Reshape(x, three)", "a = Identity(x)", shape=shape))
    assert run(False, [1, 2]) == [[-1, -2]]
    with pytest.raises(errors.ShapeRule, match="node `bad`"):
        run(True, [1, 2])


def test_a_condition_known_at_load_leaves_no_branch(parse):
    text = choice("a = Abs(x)", "a = Exp(x)", "y = Neg(z)  c = Less(zero, three)").replace("bool c, ", "")
    assert [node.op for node in ox.load(parse(text)).nodes] == ["abs", "negative"]


def test_a_carried_value_may_grow_and_a_loop_may_never_run(runner, late_graphs):
    run = runner(GROWING)
    assert run(2, [1, 2]) == [[1, 2] * 3, [0, 1]]
    assert run(0, [5]) == run(-1, [5]) == [[5], []]
    assert not late_graphs


def test_a_carried_value_may_change_its_rank(runner):
    run = runner(GROWING.replace("Concat<axis = 0>(a, x)", "Unsqueeze<axes = [0]>(a)"), opset=11)
    assert run(2, [7]) == [[[[7]]], [0, 1]]


def test_a_loop_stops_when_its_body_says_so(runner):
    run = runner("""(bool go, float x) => (float y, float[?] all) <float limit = {10}> {
        y, all = Loop("", go, x) <body = g (int64 i, bool c, float a) => (bool d, float b, float a) {
            b = Add(a, a)  d = Less(b, limit)
        }>
    }""")
    assert (run(True, 1), run(False, 1)) == ([16, [1, 2, 4, 8]], [1, []])


def test_a_body_that_does_not_fit_fails_only_if_it_runs(runner):
    run = runner(GROWING.replace("axis = 0", "axis = 5"))
    assert run(0, [1]) == [[1], []]
    with pytest.raises(errors.InvalidAttribute, match="node `b`"):
        run(1, [1])


def test_stacked_results_must_keep_their_shape(runner):
    with pytest.raises(errors.ShapeRule, match=r"node `y`: Loop: cannot stack .* \[1\] and \[2\]"):
        runner(GROWING.replace("float[?] b, int64 i", "float[?] b, float[?] a"))(2, [1])


def test_an_inner_loop_reads_values_and_sizes_from_two_scopes_out(runner):
    run = runner("""(float[n] x, int64 m) => (int64[?, ?] y) {
        size = Size(x)
        y = Loop(m, "") <body = g (int64 i, bool c) => (bool c, int64[?] row) {
            row = Loop(size, "") <body = h (int64 j, bool d) => (bool d, int64 cell) {
                start = Mul(i, size)  cell = Add(start, j)
            }>
        }>
    }""")
    assert run([0, 0, 0], 2) == [[[0, 1, 2], [3, 4, 5]]]


def test_scan_takes_axes_and_directions(runner):
    run = runner("""(float[2] s, float[2, t] x) => (float last, float y) {
        last, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = g (float[2] a, float[2] e) => (float[2] b, float[2] b) { b = Add(a, e) }>
    }""")
    assert run([0, 0], [[1, 2, 3], [4, 5, 6]]) == [[6, 15], [[6, 5, 3], [15, 11, 6]]]


def test_the_first_scan_gives_each_row_its_own_length(runner):
    text = """(int64[2] lens, float[2] s, float[2, 3] x) => (float last, float y) {
        last, y = Scan(lens, s, x) <num_scan_inputs = 1, directions = [1],
            body = g (float a, float e) => (float b, float b) { b = Add(a, e) }>
    }"""
    assert runner(text, 8)([3, 2], [0, 0], [[1, 2, 3], [4, 5, 6]]) == [[6, 9], [[3, 5, 6], [5, 9, 0]]]


def test_a_weight_that_is_prepared_outside_a_body_is_a_constant_inside(parse):
    text = GROWING.replace("Concat<axis = 0>(a, x)", "MatMul(a, v)").replace(
        "numbers) {", "numbers) <float[2, 2] w = {1, 2, 3, 4}> { v = Transpose(w)"
    )
    graph = ox.optimize(parse(text.replace("[k]", "[2]"))).graph
    (product,) = (node for node in graph.nodes[-1].bodies[0].nodes if node.op == "matmul")
    assert product.inputs[1].data.tolist() == [[1, 3], [2, 4]]


def test_strict_holds_inside_a_body(parse):
    class Idle(ox.Backend):
        name = "idle"
        supports = compile = staticmethod(lambda _: False)

    with pytest.raises(errors.BackendError, match="lacks abs"):
        ox.compile(parse(choice("a = Abs(x)", "a = Abs(x)", "y = Identity(z)")), Idle(), strict=True)


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_a_backend_runs_a_pickled_graph_with_control_flow_by_itself(parse, name):
    graph = ox.load(parse(choice("a = Abs(x)", "a = Unsqueeze(x, zero)")))
    copied = pickle.loads(pickle.dumps(graph))
    assert str(copied) == str(graph)
    assert ox.compile(copied, name, optimize=False).run([False, [1]])[0].tolist() == [[-1]]


def test_the_plan_shows_a_body_beneath_its_node(parse):
    plan = ox.compile(parse(GROWING)).plan
    assert [(part.backend, part.depth) for part in plan] == [("core", 0), ("cpu", 1)]
    assert "\n    cpu: " in str(plan)


def test_a_result_that_passes_straight_through_is_a_copy(parse):
    x = np.ones(2, "f")
    assert not np.shares_memory(ox.compile(parse(GROWING)).run([0, x])[0], x)


def test_an_interrupt_stops_an_endless_loop(runner):
    run = runner("""(float x) => (float y) {
        y = Loop("", "", x) <body = g (int64 i, bool c, float a) => (bool c, float b) { b = Neg(a) }>
    }""")
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            run(1)
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_a_loop_whose_sizes_change_never_returns_to_python(parse):
    model = ox.compile(
        parse("""(int64 n, float[k] x) => (float[?] y, int64[?] numbers) <int64[1] zero = {0}> {
        y, numbers = Loop(n, "", x) <body = g (int64 i, bool c, float[?] a) => (bool d, float[?] b, int64 i) {
            d = Less(i, n)  j = Unsqueeze(i, zero)  s = Slice(a, zero, j)
            b = If(d) <then_branch = t () => (float[?] u) { u = Concat<axis = 0>(s, x) },
                       else_branch = e () => (float[?] a) {}>
        }>
    }""")
    )

    def calls(count):
        events = []
        sys.setprofile(lambda _, event, __: events.append(event))
        try:
            y, numbers = model.run([np.array(count), np.ones(2, "f")])
        finally:
            sys.setprofile(None)
        assert (len(y), numbers.tolist()) == (count + 1, [*range(count)])
        return events.count("call")

    calls(1)
    assert calls(300) == calls(2)


def test_nested_loops_that_grow_are_recorded_a_few_times_at_any_depth(parse):
    depth, nodes = 14, "y14 = Identity(x14)"
    for i in reversed(range(depth)):
        nodes = f"""y{i} = Loop(n, "", x0) <body = g (int64 i{i}, bool c{i}, float[?] x{i + 1})
            => (bool c{i}, float[?] z{i}) {{ {nodes}  z{i} = Concat<axis = 0>(x{i + 1}, y{i + 1}) }}>"""
    source = parse(f"(int64 n, float[1] x0) => (float[?] y0) {{ {nodes} }}")
    # A body's values count each time that it is recorded.
    model = ox.compile(source, limits=ox.Limits(max_values=20 * depth))
    assert model.run([1, [7]])[0].tolist() == [7] * (depth + 1)


def test_an_inner_loops_size_that_opens_late_is_not_taken_for_a_misfit(runner):
    run = runner("""(int64 n, float[1] x) => (float[?] y) <int64[1] three = {3}> {
        y = Loop(n, "", x) <body = g (int64 i, bool c, float[?] a) => (bool c, float[?] b) {
            p, q = Loop(n, "", x, x) <body = h (int64 j, bool d, float[?] u, float[?] v)
                => (bool d, float[?] w, float[?] u) { w = Concat<axis = 0>(u, x) }>
            b = Reshape(q, three)
        }>
    }""")
    assert run(3, [5]) == [[5, 5, 5]]


def test_a_donated_carry_is_updated_where_it_lies(parse):
    model = ox.compile(
        parse("""(int64 n, float[k] x) => (float[k] y, float[k] y2)
        <int64[1] zero = {0}, float[1] one = {1}> {
        y = Loop(n, "", x) <body = g (int64 i, bool c, float[?] a) => (bool c, float[?] b) {
            j = Unsqueeze(i, zero)  old = Gather(a, j)  new = Add(old, one)  b = ScatterElements(a, j, new)
        }>
        y2 = Identity(y)
    }""")
    )
    x = np.zeros(5, "f")
    assert (model.run([3, x])[0].tolist(), x.any()) == ([1, 1, 1, 0, 0], False)
    y, again = run_donating(model, [np.array(3), x], [1])
    assert y is x and not np.shares_memory(x, again)
    assert x.tolist() == again.tolist() == [1, 1, 1, 0, 0]


def test_runs_of_branches_and_loops_keep_no_values(parse):
    body = """b = If(c2) <then_branch = t () => (float[?] u) { u = Concat<axis = 0>(a, x) },
        else_branch = e () => (float[?] a) {}>  c2 = Less(i, two)  two = Constant<value_int = 2>()"""
    model = ox.compile(parse(GROWING.replace("b = Concat<axis = 0>(a, x)", body)))

    def objects_after(runs):
        for n in range(runs):
            model.run([n % 4, [1]])
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(8)
    assert objects_after(200) - before < 20
