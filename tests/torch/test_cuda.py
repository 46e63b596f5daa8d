"""Programs on CUDA tensors have the bits that they have on the CPU. `test_operators.py` has single calls."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import oxfuse as ox
from oxfuse.torch import exact

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


def assert_same_bits(program, mode=exact):
    """`program` gets a device, and leaves its results there."""

    def outcome(device):
        torch.compiler.reset()
        torch.manual_seed(0)
        with mode():
            results = tree_leaves(program(device))
        assert {y.device.type for y in results} == {device}
        return [(y.dtype, y.shape, ox.digest(y)) for y in results]

    assert outcome("cuda") == outcome("cpu")


def fast(function, **options):
    return torch.compile(function, backend="oxfuse", **options)


def trained(model, x, call=lambda model, x: model(x)):
    results = tree_leaves(call(model, x.requires_grad_()))
    loss = sum(y.float().square().mean() for y in results)
    return results, torch.autograd.grad(loss, [x, *model.parameters()]), list(model.buffers())


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 8)
    )


def on_packed(model, x):
    y, states = model(pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
    return pad_packed_sequence(y)[0], states


@pytest.mark.parametrize("prepare", [lambda model: model, fast], ids=["eager", "compiled"])
@pytest.mark.parametrize(("make", "shape"), [(encoder, (2, 8, 16)), (convolutions, (2, 3, 8, 8))])
def test_a_module_trains(make, shape, prepare):
    def program(device):
        torch.backends.cudnn.enabled = True
        return trained(prepare(make().to(device)), torch.randn(shape, device=device))

    assert_same_bits(program)


@pytest.mark.parametrize(("make", "shape"), [(encoder, (8, 16)), (convolutions, (3, 8, 8))])
def test_a_module_infers_without_exact_and_follows_its_weights(make, shape):
    first, x = make().eval(), torch.randn(3, *shape)

    @torch.no_grad()
    def program(device):
        model = copy.deepcopy(first).to(device)
        run = fast(model, dynamic=True)
        before = run(x.to(device)), run(x[:2].to(device))
        next(model.parameters()).data[0] = 1
        return before, run(x.to(device))

    assert_same_bits(program, nullcontext)


def test_a_compiled_module_is_differentiated_without_exact():
    first, x = encoder(), torch.randn(2, 8, 16)

    def program(device):
        model = copy.deepcopy(first).to(device)
        y = fast(model)(x.to(device))
        return y, torch.autograd.grad(y, list(model.parameters()), x.to(device))

    assert_same_bits(program, nullcontext)


def test_a_module_that_was_made_outside_keeps_its_bits():
    """cuDNN has put the weights into one block of memory by then."""
    first = nn.LSTM(2, 3, bidirectional=True)
    models = {device: copy.deepcopy(first).to(device) for device in ("cpu", "cuda")}
    assert_same_bits(lambda device: trained(models[device], torch.randn(4, 3, 2, device=device), on_packed))


def test_narrow_floats_in_another_layout():
    def program(device):
        model = convolutions().to(device, torch.bfloat16, memory_format=torch.channels_last)
        x = torch.randn(2, 8, 8, 3, device=device, dtype=torch.bfloat16).permute(0, 3, 1, 2)
        return trained(model, x, lambda model, x: model(x).half().softmax(1, dtype=torch.float32))

    assert_same_bits(program)


@pytest.mark.parametrize("prepare", [lambda model: model, fast], ids=["eager", "compiled"])
def test_autocast_chooses_the_types(prepare):
    def program(device):
        def call(model, x):
            with torch.autocast(device, torch.bfloat16):
                y = model(x)
                return F.scaled_dot_product_attention(y, y, y, is_causal=True)

        return trained(nn.Linear(8, 8).to(device), torch.randn(1, 2, 4, 8, device=device), prepare(call))

    assert_same_bits(program)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (optim.AdamW, {}),
        (optim.AdamW, {"fused": True}),
        (optim.Adam, {"foreach": False}),
        (optim.SGD, {"momentum": 0.9}),
        (optim.SGD, {"momentum": 0.9, "fused": True}),
    ],
    ids=str,
)
def test_an_optimizer_under_a_scaler(make, options):
    def program(device):
        weights = [torch.randn(size, device=device, requires_grad=True) for size in (3, 5)]
        optimizer, scaler = make(weights, 0.1, **options), torch.amp.GradScaler(device)
        for factor in (1, 1e38, 1):
            optimizer.zero_grad()
            scaler.scale(sum((x * x).sum() for x in weights) * factor).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(weights, 1)
            scaler.step(optimizer)
            scaler.update()
        return weights

    assert_same_bits(program)


def test_random_numbers_and_saved_states():
    def program(device):
        own = torch.Generator(device).manual_seed(3)
        first = torch.rand(5, device=device), torch.randperm(9, generator=own, device=device)
        states = torch.get_rng_state(), own.get_state()
        second = torch.rand(5, device=device), torch.randperm(9, generator=own, device=device)
        torch.set_rng_state(states[0])
        own.set_state(states[1])
        return first, second, torch.multinomial(first[0], 1), first[0].bernoulli(generator=own)

    assert_same_bits(program)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_again_on_autograds_thread(reentrant):
    def program(device):
        x = torch.randn(4, 8, device=device, requires_grad=True)
        checkpoint(lambda x: F.dropout(x).tanh(), x, use_reentrant=reentrant).sum().backward()
        return x.grad

    assert_same_bits(program)


@pytest.mark.parametrize("prepare", [lambda function: function, fast], ids=["eager", "compiled"])
def test_tensors_on_the_cpu_stand_beside_them(prepare):
    def mixed(x, scale, rows):
        y = (scale * x / scale.exp())[rows].index_put((rows,), scale, accumulate=True)
        back = y.to("cpu", torch.float16).sin()
        return y, torch.empty_like(y).copy_(back), back.to(x.device, torch.int8)

    def program(device):
        x, scale = torch.randn(4, 3, device=device, requires_grad=True), torch.randn((), requires_grad=True)
        results = prepare(mixed)(x, scale, torch.tensor([1, 1, 0]))
        for_x, for_scale = torch.autograd.grad((results[0] * results[1]).sum(), (x, scale))
        assert for_scale.is_cpu
        return results, for_x, for_scale.to(device)

    assert_same_bits(program)


def test_a_list_may_span_devices():
    def program(device):
        tensors = [torch.randn(3, device=device), torch.randn(3), torch.randn(())]
        torch._foreach_mul_(tensors, 0.3)
        results = [*tensors, *torch._foreach_add(tensors, tensors), *torch._foreach_norm(tensors)]
        assert [y.device for y in results] == [x.device for x in tensors] * 3
        return [y.to(device) for y in results]

    assert_same_bits(program)


def test_operands_on_two_devices_are_refused():
    with exact(), pytest.raises(RuntimeError, match="device"):
        torch.ones(2, device="cuda") + torch.ones(2)


def test_views_empty_tensors_and_writes():
    def program(device):
        x = torch.randn(5, 7, device=device)
        x[1:, 1::2].mul_(3)
        x.t()[2].add_(x[:, 0])
        grown = torch.cat([x, x], out=(x * 2).resize_(0))
        return x, x[1:] * 2, x[:1].expand(3, 7).exp(), x[:0] + 1, x[:0].sum(), (x > 0) * 2, grown

    assert_same_bits(program)


def test_work_is_ordered_with_the_current_stream():
    x, stream = torch.zeros(1 << 20, device="cuda"), torch.cuda.Stream()
    with exact():
        x + 1
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            y = x.fill_(2) + 1
            torch.cuda._sleep(10**8)
            kept = y.clone()
            del y
        x + 5  # Its result may take the memory that the copy has yet to read.
        torch.cuda.synchronize()
    assert kept.unique().tolist() == [3]


def test_pinned_memory():
    def program(device):
        made = torch.randn(4, 3, pin_memory=True)
        (batch,) = DataLoader(made * 2, 4, shuffle=True, pin_memory=True)
        assert made.is_pinned() and batch.is_pinned()
        return made.to(device, non_blocking=True) * batch.to(device, torch.float64, non_blocking=True)

    assert_same_bits(program)


def test_a_bad_element_raises_and_leaves_the_gpu_working():
    x = torch.zeros(2, 3, device="cuda")
    with exact():
        with pytest.raises(IndexError):
            F.cross_entropy(x, torch.tensor([0, 3], device="cuda"))
        with pytest.raises(RuntimeError, match="probability"):
            torch.bernoulli(x - 1)
        assert (x + 1).sum().item() == 6


def test_an_exported_program_takes_cuda_tensors():
    first, x = encoder().eval(), torch.randn(2, 8, 16)

    def program(device):
        exported = torch.export.export(copy.deepcopy(first).to(device), (x.to(device),))
        return torch.from_dlpack(ox.compile(exported, device).run([x.to(device)])[0])

    assert_same_bits(program, nullcontext)


SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prepare", [lambda model: model, fast], ids=["eager", "compiled"])
def test_bert_from_transformers_trains(prepare):
    transformers = pytest.importorskip("transformers")

    def program(device):
        model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=50, **SMALL)).to(device)
        tokens = torch.randint(50, (2, 8), device=device)
        loss = prepare(model)(tokens, attention_mask=tokens > 9, labels=tokens).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    assert_same_bits(program)


@pytest.mark.filterwarnings("ignore")
def test_llama_from_transformers_samples():
    transformers = pytest.importorskip("transformers")

    def program(device):
        config = transformers.LlamaConfig(vocab_size=50, num_key_value_heads=2, **SMALL)
        model, prompt = transformers.LlamaForCausalLM(config).to(device).eval(), torch.randint(3, 50, (2, 5))
        settings = {"do_sample": True, "top_p": 0.9, "output_logits": True, "return_dict_in_generate": True}
        found = model.generate(prompt.to(device), max_new_tokens=2, **settings)
        return found.sequences, found.logits

    assert_same_bits(program)
