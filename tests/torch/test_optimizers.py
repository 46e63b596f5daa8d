import pytest
import torch
from torch import optim

from oxfuse.torch import eager, exact

NAMES = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD NAdam RAdam RMSprop Rprop SGD"
SETTINGS = [
    *((name, {"foreach": foreach}) for name in NAMES.split() for foreach in (False, True)),
    ("Adam", {"amsgrad": True, "maximize": True, "weight_decay": 0.1}),
    ("AdamW", {"lr": torch.tensor(0.1)}),
    ("RMSprop", {"centered": True, "momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {"fused": True, "amsgrad": True, "maximize": True, "weight_decay": 0.1}),
    ("AdamW", {"fused": True, "lr": torch.tensor(0.1)}),
    ("SGD", {"fused": True}),
    ("SGD", {"fused": True, "momentum": 0.9, "dampening": 0.1}),
    ("Adagrad", {"fused": True, "lr_decay": 0.1, "weight_decay": 0.1}),
]


def parameters():
    return [torch.tensor(x, requires_grad=True) for x in ([[0.5, -1.0], [2.0, 0.25]], [0.75, -0.5])]


def loss(weights):
    return sum((x * x * x).sum() for x in weights)


def trained(name, options):
    weights = parameters()
    optimizer = getattr(optim, name)(weights, **{"lr": 0.1, **options})
    for _ in range(3):
        optimizer.zero_grad()
        loss(weights).backward()
        torch.nn.utils.clip_grad_norm_(weights, 5)
        optimizer.step()
    return weights


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_a_stock_optimizer_follows_pytorch(name, options):
    with exact():
        found = trained(name, options)
    torch.testing.assert_close(found, trained(name, options))


@pytest.mark.parametrize("options", [{"fused": True}, {"foreach": True}, {"foreach": False}], ids=str)
def test_a_schedule_does_not_compile_again(options, monkeypatch):
    weights = parameters()
    optimizer = optim.AdamW(weights, **options)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
    with exact():
        loss(weights).backward()
        for step in range(5):
            if step == 2:
                monkeypatch.setattr(eager, "recording", None)
            optimizer.step()
            schedule.step()
    assert optimizer.state[weights[0]]["step"] == 5


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_a_step_that_overflows(fused):
    def scaled():
        weights, scales = parameters(), []
        optimizer, scaler = optim.Adam(weights, fused=fused), torch.amp.GradScaler("cpu", growth_interval=2)
        for factor in (1, 1e38, 1, 1):
            optimizer.zero_grad()
            scaler.scale(loss(weights) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return weights, scales

    with exact():
        found = scaled()
    assert found[1] == [65536, 32768, 32768, 65536]
    torch.testing.assert_close(found, scaled())


def test_lists_of_tensors_are_updated_in_place():
    x = [torch.zeros(2), torch.zeros(2, dtype=torch.int8)]
    with exact():
        torch._foreach_copy_(x, [torch.tensor([2.0, 300.0], dtype=torch.float64)] * 2)
        torch._foreach_addcmul_(x[:1], x[:1], x[:1], torch.tensor([2.0]))
    assert [each.tolist() for each in x] == [[10, 180300], [2, 127]]
