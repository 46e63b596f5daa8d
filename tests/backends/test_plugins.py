"""What the runtime does around a third-party backend: fallback, checks and copies."""

from types import SimpleNamespace

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.reference import ReferenceBackend
from oxfuse.errors import BackendError
from oxfuse.ops.nn import relu
from oxfuse.testing import Target, contract_checks
from oxfuse.testing.case import record

X = np.array([[-1, 2], [3, -4]], np.float32)


class Partial(ox.Backend):
    """Takes the nodes that `supports` chooses, and runs them with `run` or else as the reference does."""

    name = "partial"

    def __init__(self, supports=lambda node: True, run=None):
        self._supports, self._run, self.options = supports, run, []

    def supports(self, node):
        return self._supports(node)

    def compile(self, graph, **options):
        self.options.append(options)
        return SimpleNamespace(run=self._run or ReferenceBackend().compile(graph).run)


def only(*names):
    return Partial(lambda node: node.op in names)


def parts(model):
    return [(part.backend, *part.primitives) for part in model.plan]


def test_an_unsupported_node_runs_on_the_reference_and_the_plan_shows_it():
    model = ox.compile(record(lambda x: relu(x @ x) @ x, [X]), only("matmul"))
    assert parts(model) == [("partial", "matmul"), ("reference", "maximum"), ("partial", "matmul")]
    assert model.run([X])[0].tolist() == [[-7, 14], [66, -88]]


def test_supports_may_answer_with_any_truth_value():
    backend = Partial(lambda node: {"matmul": "a kernel"}.get(node.op))
    model = ox.compile(record(lambda x: relu(x @ x), [X]), backend)
    assert parts(model) == [("partial", "matmul"), ("reference", "maximum")]


def test_independent_nodes_share_a_call():
    model = ox.compile(record(lambda x: [relu(x @ x), relu(x + x)], [X]), only("matmul", "add"))
    assert parts(model) == [("partial", "matmul", "add"), ("reference", "maximum", "maximum")]


def test_strict_refuses_the_fallback_and_names_what_is_missing():
    graph = record(lambda x: -relu(x @ x), [X])
    with pytest.raises(BackendError, match=r"`partial` lacks maximum \(float32\), negative \(float32\)"):
        ox.compile(graph, only("matmul"), strict=True)
    assert len(ox.compile(graph, Partial(), strict=True).plan) == 1


@pytest.mark.parametrize("remainder", [0, 1])
@pytest.mark.slow
def test_a_graph_may_be_cut_anywhere(remainder):
    """Symbols, guards and sizes from data must cross from each segment to the next."""
    target = Target(Partial(lambda node: len(node.op) % 2 == remainder and ReferenceBackend().supports(node)))
    checks = contract_checks(examples=25, seed=remainder)
    for name in ("sizes_as_values", "a_size_may_come_from_data", "an_encoder_layer", "random_graphs"):
        checks[name](target)
    assert 0.1 < target.work.share < 0.9


def test_options_reach_only_the_chosen_backend():
    backend = only("matmul")
    ox.compile(record(lambda x: relu(x @ x), [X]), backend, threads=2, device=1)
    assert backend.options == [{"threads": 2, "device": 1}]


def test_results_that_alias_an_input_or_each_other_are_copied():
    def run(inputs):
        own = inputs[0] + 0
        return [inputs[0], inputs[0].base, own, own, own[:]]

    x = X.copy()
    outputs = ox.compile(record(lambda x: [x * n for n in range(2, 7)], [x]), Partial(run=run)).run([x])
    for i, output in enumerate(outputs):
        assert output.flags.writeable
        assert not any(np.shares_memory(output, other) for other in (x, *outputs[:i]))


def negate_in_place(inputs):
    return [np.negative(inputs[0], out=inputs[0])]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda inputs: [], "gave 0 of 1 results"),
        (lambda inputs: [X.astype(np.float64)], r"gave float64\[2, 2\] for float32\[n, 2\]"),
        (lambda inputs: [X[:1]], r"gave float32\[1, 2\] for float32\[n, 2\]"),
        (lambda inputs: None, "failed: TypeError"),
        (lambda inputs: 1 / 0, "failed: ZeroDivisionError"),
        (negate_in_place, "failed: .*read-only"),
    ],
)
def test_a_faulty_run_is_blamed_on_its_backend(run, message):
    model = ox.compile(record(ops.negative, [X], [["n", 2]]), Partial(run=run))
    with pytest.raises(BackendError, match=f"the backend `partial` {message}"):
        model.run([X.copy()])


@pytest.mark.parametrize("method", ["supports", "compile"])
def test_a_faulty_compilation_is_blamed_on_its_backend(method):
    backend = Partial()
    setattr(backend, method, lambda _: 1 / 0)
    with pytest.raises(BackendError, match="the backend `partial` failed to compile: ZeroDivisionError"):
        ox.compile(record(relu, [X]), backend)
