"""Eager PyTorch inside `exact()`: what is computed where, and that tensors behave as ever."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import oxfuse as ox
from oxfuse.torch import eager, exact


def drawn(*shape, dtype=torch.float32):
    return torch.from_numpy(np.random.RandomState(len(shape)).uniform(-2, 2, shape)).to(dtype)


def same(a, b):
    return (a.dtype, a.shape, ox.digest(a)) == (b.dtype, b.shape, ox.digest(b))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (lambda x, w: functional.linear(x, w, w[0]), lambda x, w: x @ w.T + w[0]),
        (
            lambda x, w: functional.layer_norm(x, [40], w[0], w[1]),
            lambda x, w: ox.nn.layer_norm(x, w[0], w[1]),
        ),
        (lambda x, w: functional.rms_norm(x, [40], w[0], 1e-5), lambda x, w: ox.nn.rms_norm(x, w[0])),
        (lambda x, w: functional.gelu(x, approximate="tanh"), lambda x, w: ox.nn.gelu(x, "tanh")),
        (lambda x, w: x.log_softmax(1), lambda x, w: ox.nn.log_softmax(x, 1)),
        (
            lambda x, w: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
            lambda x, w: ox.nn.attention(x, x, x, causal=True),
        ),
        (
            lambda x, w: functional.scaled_dot_product_attention(x, w, w, x > 0, scale=-0.3),
            lambda x, w: ox.nn.attention(x, w, w, x > 0, scale=-0.3),
        ),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_layers_have_the_bits_of_our_composites(theirs, ours, mode, dtype):
    x, w = drawn(2, 3, 7, 40, dtype=dtype), drawn(40, 40, dtype=dtype)
    expected = ox.jit(ours)(x.float().numpy(), w.float().numpy())
    with mode(), exact():
        found = theirs(x.requires_grad_(), w)
    assert same(found, torch.from_numpy(expected).to(dtype))


def test_an_operator_without_a_rule_is_named():
    library = torch.library.Library("elsewhere", "DEF")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: x * 2, "CPU")
    with exact(), pytest.raises(ox.errors.UnsupportedOperator, match=r"elsewhere\.double") as caught:
        torch.ops.elsewhere.double(drawn(2))
    assert caught.value.operators == ("elsewhere.double.default",)


def test_an_operator_that_touches_no_tensor_runs():
    library = torch.library.Library("versioned", "DEF")
    library.define("version() -> int")
    library.impl("version", lambda: 13, "CompositeExplicitAutograd")
    with exact():
        assert torch.ops.versioned.version() == 13


def test_a_sparse_tensor_is_refused():
    x = drawn(2, 2).to_sparse()
    with exact(), pytest.raises(ox.errors.UnsupportedOperator, match="sparse"):
        x * 2


def mutations(x):
    row, columns = x[1], x.t()[::2]
    row.mul_(2)
    columns += x[:, 1]
    x[torch.tensor([0, 0, 2])] += 1
    x.add_(x.double() * 0.5)
    torch.add(x[0], 1, out=x[3])
    grown = torch.mul(x, 2, out=x.sum(0) * 0).resize_(40)[:16]
    half = torch.sum(x, 0, out=torch.empty(0, dtype=torch.half))
    return x, row, columns, grown, half


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_writes_reach_every_view():
    expected = mutations(torch.arange(16.0).view(4, 4))
    with exact():
        assert all(map(same, mutations(torch.arange(16.0).view(4, 4)), expected))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.t() * 2,
        lambda x: x.view(2, 1, 2, 6).permute(0, 3, 1, 2).exp(),
        lambda x: x[:, :1].expand(4, 5) + 1,
        lambda x: x[::2, 1::2].t().to(torch.float64),
        lambda x: x[:0] + 1,
    ],
)
def test_results_have_pytorchs_strides(function):
    expected = function(drawn(4, 6))
    with exact():
        found = function(drawn(4, 6))
    assert found.stride() == expected.stride() and found._base is None
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "write", [lambda x: x.add_(drawn(3, 2)), lambda x: x.long().div_(2), lambda x: x[:1].expand(3).add_(1)]
)
def test_a_write_that_pytorch_refuses_is_refused(write):
    x = drawn(2)
    with exact(), pytest.raises(RuntimeError):
        write(x)
    assert same(x, drawn(2))


@pytest.mark.parametrize("write", [lambda y: y.mul_(2), lambda y: torch._foreach_mul_([y], 2)])
def test_autograd_notices_a_write(write):
    with exact():
        y = drawn(3).requires_grad_().exp()
        with torch.no_grad():
            write(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_a_conversion_out_of_range_follows_the_contract():
    x = torch.tensor([1e30, -1e30, torch.nan])
    with exact():
        assert (
            x.int().tolist()
            == torch.empty(3, dtype=torch.int32).copy_(x).tolist()
            == [2**31 - 1, -(2**31), 0]
        )


def test_autocast_chooses_the_types():
    layer, x = nn.Linear(8, 4), drawn(3, 8)
    with exact():
        with torch.autocast("cpu"):
            found = layer(x)
        assert same(found, copy.deepcopy(layer).bfloat16()(x.bfloat16()))


def test_a_new_number_compiles_nothing():
    with exact():
        x = drawn(5)
        x.add(1, alpha=0.5)
        misses = eager._compiled.cache_info().misses
        assert (
            x.add(7, alpha=-0.0).tolist() == x.tolist()
            and x.add(2, alpha=1.5).tolist() == (x.numpy() + 3).tolist()
        )
    assert eager._compiled.cache_info().misses == misses


def test_pytorchs_generator_keys_ours():
    with exact():
        torch.manual_seed(3)
        first, state, second = torch.randn(5), torch.get_rng_state(), torch.rand(2, 3)
        torch.set_rng_state(state)
        assert same(torch.empty(3, 2).t().uniform_(), second)
        assert same(torch.randn(5, generator=torch.Generator().manual_seed(3)), first)
    high, low = np.random.RandomState(3).randint(2**32, size=2).tolist()
    key = (high << 32 | low) % 2**63
    assert ox.digest(first) == ox.digest(ox.random.normal(ox.random.key(key), (5,)))


def test_a_block_inside_another_draws_the_same_numbers():
    with exact():
        expected = torch.rand(5, generator=torch.manual_seed(3))
        with exact():
            assert same(torch.rand(5, generator=torch.manual_seed(3)), expected)


class OnAGpu:
    """Has what `next_key` asks of a CUDA generator. Like one, it takes no weak reference."""

    __slots__ = ("offset",)
    device = torch.device("cuda")

    def __init__(self):
        self.offset = 0

    def initial_seed(self):
        return 3

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset


def test_a_generator_on_a_gpu_gives_the_keys_of_one_on_the_cpu():
    from oxfuse.torch.generators import next_key

    on_cpu, on_gpu = torch.Generator().manual_seed(3), OnAGpu()
    keys = [next_key(on_cpu) for _ in range(4)]
    assert [next_key(on_gpu) for _ in range(4)] == keys
    on_gpu.set_offset(8)
    assert next_key(on_gpu) == keys[2]


def test_checkpointing_draws_the_same_dropout_again():
    layers, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh()), drawn(4, 8).requires_grad_()

    def gradient(function):
        torch.manual_seed(1)
        return torch.autograd.grad(function(x).sum(), x)[0]

    with exact():
        again = gradient(lambda x: torch.utils.checkpoint.checkpoint(layers, x, use_reentrant=False))
        assert same(gradient(layers), again)


def test_second_derivatives_and_functorch_work():
    def function(x):
        return functional.scaled_dot_product_attention(x, x, x).tanh().sum()

    x = drawn(2, 3, 4, dtype=torch.float64)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = torch.autograd.functional.hvp(function, x, x)[1], torch.vmap(torch.func.grad(function))(x)
    with exact():
        found = torch.autograd.functional.hvp(function, x, x)[1], torch.vmap(torch.func.grad(function))(x)
    torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_loaders_workers_are_exact_too(start):
    with exact():
        rows = drawn(1, 4000)
        (found,) = DataLoader(rows, None, num_workers=1, collate_fn=torch.tan, multiprocessing_context=start)
        assert same(found, rows[0].tan())
    assert not same(found, rows[0].tan())


def test_pytorch_is_left_as_it_was():
    def state():
        torch.manual_seed(0)
        x = functional.dropout(drawn(2, 2, 9, 8))
        y = functional.scaled_dot_product_attention(x, x, x)
        return ox.digest(y), torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()

    before = state()
    with pytest.raises(KeyError), exact(), exact():
        assert state() != before
        raise KeyError
    assert state() == before


def test_a_script_cannot_switch_cudnn_on_again():
    with exact(), torch.backends.cudnn.flags(enabled=True):
        torch.backends.cudnn.enabled = True
        assert not torch.backends.cudnn.enabled
    with torch.backends.cudnn.flags(enabled=False):
        assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.enabled


def test_another_thread_still_computes():
    x, found = drawn(2, 2, 9, 8), []
    with exact():
        thread = threading.Thread(
            target=lambda: found.append(functional.scaled_dot_product_attention(x, x, x))
        )
        thread.start()
        thread.join()
    torch.testing.assert_close(found[0], functional.scaled_dot_product_attention(x, x, x))


def test_a_module_can_be_made_on_the_meta_device():
    with exact(), torch.device("meta"):
        assert nn.Linear(3, 2)(torch.randn(5, 3)).shape == (5, 2)
        assert (torch.tensor(2.0, device="cpu") * torch.empty(3)).is_meta


def test_a_bad_option_is_refused_at_once():
    with pytest.raises(ox.errors.BackendError, match="nowhere"), exact(backend="nowhere"):
        pass


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2, torch.complex64])
def test_any_tensor_has_a_digest(dtype):
    x = drawn(3, 2).to(dtype).requires_grad_().t().conj()
    assert ox.digest(x) == ox.digest(ox.tensor(drawn(3, 2).numpy().T).astype(str(dtype)[6:]).conj())


def test_an_update_in_place_reads_its_operands_as_they_were():
    def updated(x):
        a, b, c = x.clone(), x.t().contiguous().t(), x.clone()
        torch._foreach_addcmul_([a, b], [b * 1, a * 1], [x, x], 2)
        c.add_(c.t().clone().t()).mul_(c)
        c[1:].sub_(c[0].clone())
        b.t().mul_(a)
        return a, b, c

    x = torch.arange(128.0 * 128).view(128, 128) % 11
    expected = updated(x)
    with exact():
        assert all(map(same, updated(x), expected))


def test_an_operator_in_place_keeps_its_own_defaults():
    with exact():
        state, found = torch.get_rng_state(), torch.empty(40).bernoulli_()
        torch.set_rng_state(state)
        assert same(found, torch.empty(40).bernoulli_(0.5))


@pytest.mark.parametrize(
    "write",
    [
        lambda y, x: y.fill_(x[0]),
        lambda y, x: y.slice_scatter(x),
        lambda y, x: y.select_scatter(x[0], 0, 0),
        lambda y, x: y[None].diagonal_scatter(x),
    ],
)
def test_a_fill_or_a_scatter_converts_by_the_contract(write):
    with exact():
        assert write(torch.zeros(1, dtype=torch.int32), torch.tensor([1e30])).item() == 2**31 - 1


def test_a_copying_operator_enlarges_a_result_that_is_its_out():
    with exact():
        x = drawn(2)
        assert torch.cat([x, x], out=(x * 2).resize_(0)).tolist() == x.tolist() * 2


def test_subnormals_count_when_the_caller_flushes_them():
    x = torch.tensor([1e-40, 0])
    torch.set_flush_denormal(True)
    try:
        with exact():
            found = (x > 0).tolist(), x.nonzero().tolist(), (x * 2).view(torch.int32)[0].item()
        assert not (x > 0).any()
    finally:
        torch.set_flush_denormal(False)
    assert found == ([True, False], [[0]], 2 * x.view(torch.int32)[0].item())


@pytest.mark.parametrize(("function", "shape"), [(torch.mm, (2, 2)), (functional.conv1d, (2, 2, 2))])
def test_a_product_of_two_types_is_refused(function, shape):
    with exact(), pytest.raises(RuntimeError, match="same dtype"):
        function(drawn(*shape), drawn(*shape, dtype=torch.bfloat16))


def test_indices_on_the_cpu_may_stand_beside_a_tensor_on_a_gpu():
    from oxfuse.torch.tensors import device_of

    cpu, gpu = torch.device("cpu"), torch.device("cuda", 1)
    assert device_of([(gpu, torch.float32, 2), (cpu, torch.int64, 1), (cpu, torch.float32, 0)]) == gpu
    with pytest.raises(RuntimeError, match="one device"):
        device_of([(gpu, torch.float32, 2), (cpu, torch.float32, 1)])


def test_a_list_with_tied_tensors_is_updated_in_turn():
    def updated():
        a, b = torch.arange(4.0), torch.ones(4)
        torch._foreach_lerp_([a, a.detach()], [b, b], 0.5)
        torch._foreach_add_([a, b], [b, a])
        torch._foreach_mul_([b, b[:2]], [2, 3])
        return a, b

    expected = updated()
    with exact():
        assert all(map(same, updated(), expected))


def test_enlarging_a_result_never_leaves_a_view_behind():
    with exact():
        x = drawn(3) * 2
        view = x[:2]
        with pytest.raises(RuntimeError, match="not resizable"):
            x.resize_(9)
        kept, view = view.tolist(), None
        assert x.resize_(9)[:2].tolist() == kept
