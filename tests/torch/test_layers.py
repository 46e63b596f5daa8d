"""What the small calls of `cases/` cannot show: modules, refusals, and bits that must not vary."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

import oxfuse as ox
from oxfuse.torch import exact

SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


def same_bits(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def called(module, x):
    return module(x)


def on_packed(module, x):
    y, states = module(pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
    return pad_packed_sequence(y)[0], states


def with_a_penalty(module, x):
    """It takes a second derivative."""
    return torch.autograd.grad(module(x)[0].sum(), x, create_graph=True)


def trained(module, call, x):
    module, x = copy.deepcopy(module), x.clone().requires_grad_()
    results = tree_leaves(call(module, x))
    loss = sum((y * y).sum() for y in results)
    return results, torch.autograd.grad(loss, [x, *module.parameters()]), list(module.buffers())


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: nn.LSTM(2, 3, bidirectional=True, proj_size=1), on_packed),
        (lambda: nn.GRU(2, 2, 2, bias=False, batch_first=True), called),
        (lambda: nn.RNN(2, 2), with_a_penalty),
        (lambda: nn.MultiheadAttention(2, 2, batch_first=True).eval(), lambda module, x: module(x, x, x)),
    ],
)
def test_a_module_agrees_with_pytorch(make, call):
    module, x = make(), torch.randn(4, 3, 2)
    with exact():
        found = trained(module, call, x)
    torch.testing.assert_close(found, trained(module, call, x), rtol=1e-4, atol=1e-5)


def test_a_narrow_batch_norm_keeps_its_running_statistics():
    module, x = nn.BatchNorm1d(3).bfloat16(), torch.randn(4, 3, 2).bfloat16() + 2
    with exact():
        found = trained(module, called, x)[2]
    torch.testing.assert_close(found, trained(module, called, x)[2])


@torch.no_grad()
def test_a_row_of_an_lstm_has_the_same_bits_packed_alone_and_step_by_step():
    layer, cell, x = nn.LSTM(2, 5), nn.LSTMCell(2, 5), torch.randn(4, 3, 2)
    cell.load_state_dict({name.removesuffix("_l0"): each for name, each in layer.state_dict().items()})
    with exact():
        packed, alone = on_packed(layer, x)[0][:2, 0], layer(x[:2, 0])[0]
        stepped = cell(x[1, 0], cell(x[0, 0]))[0]
    same_bits(packed, alone)
    same_bits(stepped, alone[1])


def test_neither_sizes_nor_strides_choose_the_arithmetic():
    a, b = torch.randn(30, 40), torch.randn(40, 30)
    with exact():
        same_bits(torch.cdist(a, a)[:2, :3], torch.cdist(a[:2], a[:3]))
        same_bits(torch.tensordot(a, b.T), torch.tensordot(a, b.T.contiguous()))
        same_bits(torch.linalg.multi_dot([a, b, a[:, :1]]), a @ b @ a[:, :1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: torch.ops.aten._linalg_det(a)[0],
        lambda a: torch.ops.aten._linalg_slogdet(a)[1],
        lambda a: torch.ops.aten._linalg_solve_ex(a, torch.ones(3, dtype=a.dtype))[0],
    ],
    ids=["det", "slogdet", "solve"],
)
def test_derivatives_that_read_the_factors_are_right_by_rows_and_by_columns(function, dtype):
    def derivatives(a):
        (gradient,) = torch.autograd.grad(function(a.requires_grad_()).real.sum(), a)
        with forward_ad.dual_level():
            return gradient, forward_ad.unpack_dual(function(forward_ad.make_dual(a.detach(), step))).tangent

    a, step = torch.randn(2, 2, 3, 3, dtype=dtype)
    with exact():
        by_rows, by_columns = derivatives(a.clone()), derivatives(a.mT.contiguous().mT)
    torch.testing.assert_close(by_rows, derivatives(a))
    same_bits(by_rows, by_columns)


def test_spectra_have_the_bits_of_our_own_functions():
    x = torch.randn(4, 4)
    with exact():
        found = torch.linalg.svd(x).U, torch.linalg.eigvals(x), torch.fft.rfft(x)
    ours = ox.linalg.svd(x.numpy()).U, ox.linalg.eigvals(x.numpy()), ox.fft.rfft(x.numpy())
    same_bits(found, tuple(torch.tensor(np.asarray(y)) for y in ours))


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda x: torch.linalg.inv(x), "singular"),
        (lambda x: torch.linalg.solve_ex(x, x, check_errors=True), "singular"),
        (lambda x: torch.linalg.cholesky(x), "minor of order 2"),
        (lambda x: torch.linalg.svdvals(x / 0), "not finite"),
    ],
)
def test_a_bad_matrix_raises_as_in_pytorch(call, problem):
    with exact(), pytest.raises(torch.linalg.LinAlgError, match=problem):
        call(torch.tensor(SINGULAR))


def test_a_compiled_graph_refuses_a_singular_matrix():
    inverse = torch.compile(lambda x: torch.linalg.inv(x) * 2, backend="oxfuse", fullgraph=True)
    same_bits(inverse(torch.eye(2, requires_grad=True)), torch.eye(2) * 2)
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        inverse(torch.tensor(SINGULAR, requires_grad=True))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: F.binary_cross_entropy(x + 1, x),
        lambda x, i: F.multi_margin_loss(x, -i),
        lambda x, i: F.multilabel_margin_loss(x[0], i + 1),
        lambda x, i: F.max_unpool1d(x[:1], -i[None], 2),
        lambda x, i: F.embedding_bag(i, x, i.flip(0)),
        lambda x, i: F.embedding_bag(-i, x, i),
        lambda x, i: F.ctc_loss(x[:, None], i[None, 1:], i[1:] + 2, i[1:]),
        lambda x, i: F.ctc_loss(x[:, None], i[None, 1:] + 1, i[1:], i[1:]),
        lambda x, i: torch.istft(x.cfloat(), 2, 2, window=i.float(), center=False, onesided=True),
    ],
)
def test_bad_elements_are_refused(call):
    with exact(), pytest.raises((RuntimeError, IndexError)):
        call(torch.full((2, 2), 0.5), torch.arange(2))


def test_compiled_layers_serve_other_sizes():
    def layers(x):
        y = F.interpolate(
            F.max_pool2d(F.pad(x, (1, 2, 0, 1), "reflect"), 2), scale_factor=1.5, mode="bilinear"
        )
        return F.unfold(F.adaptive_avg_pool2d(F.softshrink(F.interpolate(y, (5, 7))), 3), 2)

    compiled = torch.compile(layers, backend="oxfuse", dynamic=True, fullgraph=True)
    for size in (6, 7):
        x = torch.randn(2, 3, size, size + 2, requires_grad=True)
        with exact():
            found, expected = ((y, torch.autograd.grad(y, x, y)) for y in (compiled(x), layers(x)))
        same_bits(found, expected)
