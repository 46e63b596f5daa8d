"""`torch.compile(backend="oxfuse")` and `oxfuse.torch.exact()` against eager PyTorch, in float32.

It needs transformers. The models have seeded weights. A training step ends with AdamW's update.
"""

import argparse
import copy
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import in_turn, speedup
from torch import nn

from oxfuse.torch import exact

sys.path.append(str(Path(__file__).parents[1] / "examples" / "pytorch"))
from train_gpt import Gpt, step

Rivals = dict[str, Callable[[], object]]
# How each rival gets its model, and what it runs in.
WAYS: dict[str, tuple[Callable[[Any], Any], Callable[[], AbstractContextManager[Any]]]] = {
    "PyTorch": (lambda model: model, nullcontext),
    "compiled": (partial(torch.compile, backend="oxfuse"), nullcontext),
    "exact": (lambda model: model, exact),
    "both": (partial(torch.compile, backend="oxfuse"), exact),
}


def within(context: Callable[[], AbstractContextManager[Any]], function: Any, *args: Any) -> None:
    with context():
        function(*args)


def inference(model: Any, x: torch.Tensor) -> Rivals:
    ways = {name: WAYS[name] for name in ("PyTorch", "compiled", "exact")}
    return {
        name: partial(within, context, torch.no_grad()(make(model.eval())), x)
        for name, (make, context) in ways.items()
    }


def training(model: Any, one_step: Callable[..., Any], *batch: torch.Tensor) -> Rivals:
    rivals: Rivals = {}
    for name, (make, context) in WAYS.items():
        own = copy.deepcopy(model)
        optimizer = torch.optim.AdamW(own.parameters(), 1e-5)
        rivals[name] = partial(within, context, one_step, make(own), optimizer, *batch)
    return rivals


def classify(model: Any, optimizer: Any, x: torch.Tensor, labels: torch.Tensor) -> None:
    y = model(x)
    optimizer.zero_grad()
    nn.functional.cross_entropy(getattr(y, "logits", y), labels).backward()
    optimizer.step()


def cases() -> Iterator[tuple[str, Callable[[], Rivals]]]:
    def bert(*shape: int) -> Rivals:
        return inference(transformers.BertModel(transformers.BertConfig()), torch.randint(20000, shape))

    def resnet(batch: int) -> Rivals:
        return inference(
            transformers.ResNetModel(transformers.ResNetConfig()), torch.randn(batch, 3, 224, 224)
        )

    def gpt(batch: int, context: int, width: int, layers: int, dropout: bool = True) -> Rivals:
        return training(
            Gpt(context, width, 4, layers).train(dropout), step, torch.randint(256, (batch, context + 1))
        )

    def resnet_step() -> Rivals:
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
        )
        model = transformers.ResNetForImageClassification(config)
        return training(model, classify, torch.randn(16, 3, 64, 64), torch.randint(2, (16,)))

    def dense_step() -> Rivals:
        model = nn.Sequential(
            nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
        )
        return training(model, classify, torch.randn(128, 784), torch.randint(10, (128,)))

    yield "BERT-base 1x128", partial(bert, 1, 128)
    yield "BERT-base 8x128", partial(bert, 8, 128)
    yield "ResNet-50, batch 1", partial(resnet, 1)
    yield "ResNet-50, batch 8", partial(resnet, 8)
    yield "GPT step, 0.1M weights, 32x32", partial(gpt, 32, 32, 64, 2)
    yield "GPT step, 3M weights, 8x128", partial(gpt, 8, 128, 256, 4)
    yield "GPT step, the same without dropout", partial(gpt, 8, 128, 256, 4, dropout=False)
    yield "ResNet-18 step, 16 images of 64x64", resnet_step
    yield "784-512-512-10 step, batch 128", dense_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions for the workloads")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name, make in cases():
        if any(re.search(pattern, name) for pattern in options.patterns or [""]):
            torch.manual_seed(0)
            torch.compiler.reset()
            rivals = make()
            for threads in options.threads:
                torch.set_num_threads(threads)
                times = in_turn(rivals, options.rounds)
                theirs = times.pop("PyTorch")
                ratios = ", ".join(f"{way} {speedup(ours, theirs):.2f}x" for way, ours in times.items())
                print(
                    f"{name}, {threads} threads: PyTorch {statistics.median(theirs) * 1e3:.1f} ms, {ratios}"
                )


if __name__ == "__main__":
    main()
