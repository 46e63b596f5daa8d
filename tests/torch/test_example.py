import copy
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from oxfuse.torch import exact

ROOT = Path(__file__).parents[2]
SHOWN = re.search(r"```text\n(.*?)```", (ROOT / "examples/pytorch/README.md").read_text("utf-8"), re.DOTALL)[
    1
]
gpt = SimpleNamespace(**runpy.run_path(ROOT / "examples/pytorch/train_gpt.py"))


def test_it_prints_what_its_readme_shows_also_when_it_is_resumed(capsys, tmp_path):
    for epochs, threads in [(2, 1), (6, 3)]:
        torch.set_num_threads(threads)
        with exact():
            gpt.train(ROOT / "LICENSE", epochs, checkpoint=tmp_path / "gpt.pt")
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] + lines[3:] == SHOWN.splitlines()


def test_every_target_gets_the_same_weights(target, capsys, tmp_path):
    (text := tmp_path / "text").write_bytes((ROOT / "LICENSE").read_bytes()[:200])
    with exact():
        gpt.train(text, 2)
    expected = capsys.readouterr().out
    with exact(backend=target.backend, **target.options):
        gpt.train(text, 2)
    assert capsys.readouterr().out == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_a_run_may_move_between_the_cpu_and_cuda(capsys, tmp_path):
    for epochs, device in [(1, "cuda"), (5, "cpu"), (6, "cuda")]:
        with exact():
            gpt.train(ROOT / "LICENSE", epochs, device, tmp_path / "gpt.pt")
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line.startswith("epoch")] + lines[-1:] == SHOWN.splitlines()


def test_without_dropout_its_loss_follows_pytorchs():
    first, batches = gpt.Gpt().eval(), torch.randint(32, 127, (8, 4, 33))

    def losses():
        model = copy.deepcopy(first)
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        return [gpt.step(model, optimizer, batch) for batch in batches]

    expected = losses()
    with exact():
        assert losses() == pytest.approx(expected, rel=1e-5)
