"""Times the cuda backend beside PyTorch. Inputs and outputs stay on the GPU, and each call is waited for.

PyTorch runs the same architectures with random weights, in float32, eagerly and under a CUDA graph.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import model_zoo
import numpy as np
import quantized_models
import torch
import transformers as hf
from timing import in_turn, speedup

import oxfuse as ox

MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}


def product():
    a, b = np.random.default_rng(0).standard_normal((2, 4096, 4096), np.float32)
    graph = ox.trace(ox.matmul, ox.Spec(a.shape, name="input"), ox.Spec(b.shape, name="other"))
    return graph, {"input": a, "other": b}, torch.matmul


def minilm(batch: int):
    module = hf.BertModel(hf.BertConfig(**MINILM), add_pooling_layer=False)
    return model_zoo.path("minilm"), model_zoo.feeds("minilm", batch, 128), module.cuda().eval()


def resnet50(batch: int):
    module = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))
    return model_zoo.path("resnet50"), model_zoo.feeds("resnet50", batch), module.cuda().eval()


def resnet50_int8(batch: int):
    """PyTorch runs the float32 model."""
    return quantized_models.path("resnet50-qoperator"), *resnet50(batch)[1:]


def seeded(name: str, batch: int = 1):
    module, call = model_zoo.module(name)
    return model_zoo.path(name), model_zoo.feeds(name, batch), partial(call, module.cuda().eval())


CASES = {
    "product-4096": product,
    "minilm-64x128": partial(minilm, 64),
    "minilm-1x128": partial(minilm, 1),
    "resnet50-32": partial(resnet50, 32),
    "resnet50-int8-32": partial(resnet50_int8, 32),
    **{name: partial(seeded, name) for name in ("unet", "vae", "codec", "stacked-lstm", "stacked-gru")},
    "stacked-lstm-32": partial(seeded, "stacked-lstm", 32),
}


def in_torch(forward: Callable[[], object], tf32: bool, graphed: bool) -> Callable[[], None]:
    def eager():
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        forward()

    eager()
    work = eager
    if graphed:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            eager()
        work = graph.replay

    def call():
        work()
        torch.cuda.synchronize()

    return call


@torch.no_grad()
def measure(name: str, rounds: int, profile: bool) -> None:
    source, feeds, module = CASES[name]()
    model = ox.compile(source, "cuda", strict=True)
    tensors = {key: torch.from_numpy(array).cuda() for key, array in feeds.items()}
    # The mask is all ones. PyTorch is faster without it, and cannot capture the check that would drop it.
    forward = partial(
        module, *(x for key, x in tensors.items() if key not in ("attention_mask", "token_type_ids"))
    )
    rivals = {
        "oxfuse": partial(model.run, tensors),
        "oxfuse, NumPy in and out": partial(model.run, feeds),
        "PyTorch eager": in_torch(forward, tf32=False, graphed=False),
        "PyTorch graph": in_torch(forward, tf32=False, graphed=True),
        "PyTorch graph, TF32": in_torch(forward, tf32=True, graphed=True),
    }
    if name == "minilm-64x128":
        rivals["8 runs, NumPy"] = lambda: [model.run(feeds) for _ in range(8)]
        rivals["run_many of 8, NumPy"] = partial(model.run_many, [feeds] * 8)
    times = in_turn(rivals, rounds)
    for rival, seconds in times.items():
        ratio = speedup(times["oxfuse"], seconds)
        print(f"{name:16} {rival:25} {statistics.median(seconds) * 1e3:8.3f} ms {ratio:6.2f}x", flush=True)
    if profile:
        print(model.profile(tensors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also time each step")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in options.cases or CASES:
        measure(name, options.rounds, options.profile)


if __name__ == "__main__":
    main()
