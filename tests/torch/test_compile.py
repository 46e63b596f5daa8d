"""`torch.compile(backend="oxfuse")` has the bits of `exact()`, and leaves nothing to PyTorch."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional

import oxfuse as ox
from oxfuse.evidence import analyze
from oxfuse.torch import compiled, exact, openmp, packing

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def variants(monkeypatch):
    """The programs that have been compiled."""
    torch.compiler.reset()
    made, make = [], compiled._Variant.__init__

    def noting(self, *args):
        make(self, *args)
        made.append(weakref.ref(self))

    monkeypatch.setattr(compiled._Variant, "__init__", noting)
    return made


def fast(function, **options):
    return torch.compile(function, backend="oxfuse", **options)


def digests(*tensors):
    return [(x.shape, ox.digest(x)) for x in tensors]


def encoder():
    return nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)


def test_one_program_serves_every_size_with_the_bits_of_exact(variants):
    model = encoder().eval()
    dynamic = fast(model, dynamic=True)
    for shape in [(2, 5, 32), (3, 9, 32), (7, 4, 32)]:
        x = torch.randn(shape)
        with torch.no_grad():
            found = dynamic(x)
            with exact():
                assert digests(found, found[1:2]) == digests(model(x), model(x[1:2]))
    assert len(variants) == 1


def test_sizes_that_a_rule_needs_as_numbers_compile_apart():
    def function(x):
        return x * x.shape[0] ** -0.5, x.shape[0] * 2

    dynamic = fast(function, dynamic=True)
    for x in (torch.randn(3), torch.randn(5)):
        y, size = dynamic(x)
        with exact():
            assert digests(y) == digests(function(x)[0]) and size == 2 * len(x)


def test_training_has_the_bits_of_exact_and_draws_the_same_numbers(variants):
    first = nn.Sequential(nn.Conv1d(5, 5, 3, padding=1), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(32, 3))

    def trained(prepare):
        model = copy.deepcopy(first)
        run, optimizer = prepare(model), torch.optim.AdamW(model.parameters())
        torch.manual_seed(1)
        for batch in (4, 6, 3):
            optimizer.zero_grad()
            run(torch.randn(batch, 5, 32)).square().mean().backward()
            optimizer.step()
        return digests(*model.state_dict().values())

    with exact():
        assert trained(lambda model: fast(model, dynamic=True)) == trained(lambda model: model)
    assert len(variants) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data[100, 7].zero_(),
        lambda layer: layer.weight.detach().numpy().fill(1),
        lambda layer: layer.bias.data.add_(1),
        lambda layer: setattr(layer.weight, "data", layer.weight * 2),
        lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
    ],
)
@torch.no_grad()
def test_a_changed_parameter_is_never_served_stale(change):
    layer, x = nn.Linear(128, 256), torch.randn(2, 128)
    run = fast(layer)
    before = run(x)
    change(layer)
    found = run(x)
    with exact():
        assert digests(found) == digests(layer(x)) != digests(before)


@torch.no_grad()
def test_weights_are_packed_unless_they_keep_changing(variants):
    layer, x = nn.Linear(8, 8), torch.randn(2, 8)
    run = fast(layer)
    for _ in range(packing._MIN_CALLS + 1):
        run(x)
    assert [len(each()._program.model.inputs) for each in variants] == [1]
    for _ in range(5):
        layer.weight.add_(1)
        run(x)
    assert len(variants) == 3 and len(variants[-1]()._program.model.inputs) == 2


@torch.no_grad()
def test_weights_from_a_mapped_file_are_packed_like_any(variants, tmp_path):
    layer, x = nn.Linear(128, 256), torch.randn(2, 128)
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    mapped = copy.deepcopy(layer)
    mapped.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    run = fast(lambda layer, x: layer(x))
    assert digests(run(layer, x)) == digests(run(mapped, x))
    assert len({len(each()._program.model.inputs) for each in variants}) == 1


@torch.no_grad()
def test_modules_that_share_a_graph_keep_their_own_weights_while_they_live(variants):
    layers, x = [nn.Linear(8, 8), nn.Linear(8, 8)], torch.randn(2, 8)
    run = fast(lambda layer, x: layer(x))
    for i in (0, 1, 0, 1):
        torch.testing.assert_close(run(layers[i], x), layers[i](x))
    layers.pop()
    gc.collect()
    assert [each() is not None for each in variants] == [True, False]


def test_views_and_writes_behave_as_in_eager_pytorch():
    def function(x):
        x[1].add_(1)
        y = x.t() * 2
        return x[:, 1:], y, y[1], y.t()[::2].expand(2, 2, 4)

    def outcome(run):
        x = torch.arange(16.0).view(4, 4)[1:]
        results = run(x)
        results[2].zero_()
        x.neg_()
        return [(y.tolist(), y.stride()) for y in (x, *results)]

    assert outcome(fast(function)) == outcome(function)


def broken(x):
    x = x.sin()
    torch._dynamo.graph_break()
    return x.cos()


def broken_in_a_loop(x):
    for _ in range(2):
        x = x.sin()
        torch._dynamo.graph_break()
    return x


@pytest.mark.parametrize(
    "function", [broken, broken_in_a_loop, nn.GRU(3, 2)], ids=["once", "loop", "never traced"]
)
def test_a_graph_break_is_an_error_outside_exact(function):
    run, x = fast(function), torch.randn(4, 3)
    with exact():
        assert digests(*run(x)) == digests(*function(x))
    with pytest.raises(ox.errors.UnsupportedOperator, match=r"oxfuse\.torch\.exact\(\)"):
        run(x)
    assert x[0].sin().shape == (3,)


def test_a_changing_float_is_followed():
    def function(x, scale):
        return functional.softmax(x * scale, -1)

    run, x = fast(function), torch.randn(3, 5)
    for scale in (0.1, 0.7, 1.3):
        found = run(x, scale)
        with exact():
            assert digests(found) == digests(function(x, scale))


@pytest.mark.skipif(not openmp._pause, reason="this PyTorch cannot stop its threads")
@pytest.mark.parametrize(("cores", "stops"), [(2, [0, 0]), (3, [])])
def test_pytorchs_threads_are_stopped_only_if_cores_are_short(cores, stops, monkeypatch):
    statuses, pause = [], openmp._pause
    monkeypatch.setattr(openmp, "_pause", lambda kind: statuses.append(pause(kind)))
    monkeypatch.setattr(openmp, "_cores", lambda: cores)
    monkeypatch.setattr(openmp, "_MIN_SECONDS_PER_THREAD", 0)
    torch.set_num_threads(2)
    run, x = fast(lambda x: x + 1), torch.zeros(1 << 17)
    for _ in range(3):
        x = run(x) * 2
    assert statuses == stops and torch.get_num_threads() == 2 and (x == 14).all()


def test_options_reach_the_compiler(variants):
    fast(lambda x: x.exp(), options={"backend": "reference"})(torch.ones(2))
    assert variants[0]()._program.model.backend == "reference"


def test_other_backends_may_break_their_graphs():
    x = torch.randn(3)
    fast(torch.sin)
    assert torch.equal(torch.compile(broken, backend="eager")(x), broken(x))


def test_an_exported_program_compiles_for_its_sizes():
    model = encoder().eval()
    sizes = {0: torch.export.Dim("batch", max=4), 1: torch.export.Dim("length")}
    program = ox.compile(torch.export.export(model, (torch.randn(2, 5, 32),), dynamic_shapes=[sizes]))
    for x in (torch.randn(1, 7, 32), torch.randn(4, 2, 32)):
        with exact():
            assert digests(program.run({"src": x})["output"]) == digests(model(x))
    with pytest.raises(ox.errors.ShapeRule, match="exported range"):
        program.run([torch.randn(5, 2, 32)])


def test_an_exported_program_keeps_its_functions_for_bounds_and_gradients():
    x = torch.tensor([1e-9], dtype=torch.float64)
    graph = ox.load(torch.export.export(nn.Tanh(), (x,)))
    (y,) = analyze(graph, {"input": x.numpy()})
    assert 1e-27 / 3 < y.bounds < 1e-23
    assert ox.grad(lambda x: graph(x).sum())(x.numpy()).tolist() == [1]


def test_an_onnx_program_compiles():
    pytest.importorskip("onnxscript")
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()).eval(), torch.randn(2, 4)
    (found,) = ox.compile(torch.onnx.export(model, (x,), verbose=False)).run([x])
    with exact():
        assert digests(found) == digests(model(x))


def test_what_cannot_be_a_graph_is_refused():
    with pytest.raises(ox.errors.InvalidAttribute, match=r"torch\.export"):
        ox.compile(nn.Linear(2, 2))
    with pytest.raises(ox.errors.UnsupportedOperator, match="eval mode"):
        ox.compile(torch.export.export(nn.BatchNorm1d(2), (torch.randn(3, 2),)))


def test_a_backward_graph_finds_a_size_in_a_larger_one():
    x = torch.randn(3, requires_grad=True)
    fast(lambda x: x.diag_embed(1), dynamic=True)(x).backward(torch.arange(16.0).view(4, 4))
    assert x.grad.tolist() == [1, 6, 11]


def drawing_twice(x):
    return x * torch.randn_like(x) * torch.randn_like(x)


def drawing_in_vain(x):
    torch.rand([])
    return functional.dropout(x)


def drawing_in_a_checkpoint(x):
    return torch.utils.checkpoint.checkpoint(
        lambda x: (functional.dropout(x) * torch.rand_like(x)).sin(), x, use_reentrant=False
    )


@pytest.mark.parametrize("function", [drawing_twice, drawing_in_vain, drawing_in_a_checkpoint])
def test_each_random_operator_draws_once(function):
    def outcome(run):
        torch.manual_seed(1)
        y = run(x := torch.ones(9, requires_grad=True))
        return digests(y, *torch.autograd.grad(y.sum(), x), torch.get_rng_state())

    with exact():
        assert outcome(fast(function)) == outcome(function)


def test_inside_exact_another_backend_gives_way_to_ours():
    def function(x):
        return x.exp()

    run, x = torch.compile(function, backend=lambda *_: lambda x: [torch.zeros(3)]), torch.randn(3)
    assert not run(x).any()
    with exact():
        assert digests(run(x), torch.compile(function, fullgraph=True)(x)) == digests(x.exp(), x.exp())
    assert not run(x).any()


@torch.no_grad()
def test_a_module_of_pytorchs_own_compiles_in_place():
    model, x = nn.Sequential(nn.Linear(3, 2), nn.Tanh()), torch.randn(4, 3)
    with exact():
        expected = model(x)
    model.compile(backend="oxfuse")
    assert digests(model(x)) == digests(expected)


def test_a_static_tensor_that_shrinks_is_not_served_stale():
    torch._dynamo.mark_static_address(kept := torch.ones(6))
    run = fast(lambda: kept.sum(), dynamic=True)
    assert run() == 6
    kept.resize_(4)
    assert run() == 4


def test_cond_runs_eagerly_and_other_control_flow_is_named():
    x = torch.randn(3)
    with exact():
        found = torch.cond(torch.tensor(False), lambda x: x.sin(), lambda x: x.cos(), (x,))
        assert digests(found) == digests(x.cos())
        with pytest.raises(ox.errors.UnsupportedOperator, match="while_loop"):
            torch.ops.higher_order.while_loop(lambda x: x.sum() < 0, lambda x: (x + 1,), (x,), ())


def test_a_constant_that_the_trace_folds_has_the_bits_of_exact():
    def function(x):
        numbers = [
            torch.tensor(i / 10).sinh().item() + torch.tensor(i / 10).cosh_().item() for i in range(24)
        ]
        return torch.stack([x * each for each in numbers])

    x = torch.ones(1, dtype=torch.float64)
    found = fast(function, fullgraph=True)(x)
    with exact():
        assert digests(found) == digests(function(x))
