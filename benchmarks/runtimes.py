"""Each runtime as a user would set it up: the file unchanged, floats in float32, a given number of threads.

python benchmarks/runtimes.py RUNTIME WORKLOAD THREADS FILE    # prints its load time and peak memory
"""

import importlib
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import model_zoo
import quantized_models

# The model of the zoo, the batch size and the length.
WORKLOADS = {
    "MiniLM 1x16": ("minilm", 1, 16),
    "MiniLM 1x128": ("minilm", 1, 128),
    "MiniLM 16x128": ("minilm", 16, 128),
    "MiniLM int8 1x128": ("minilm-int8", 1, 128),
    "distilgpt2 1x64": ("distilgpt2", 1, 64),
    "distilgpt2 token 129": ("distilgpt2-decode", 1, 128),
    "ResNet-50": ("resnet50", 1, 0),
    "ViT": ("vit", 1, 0),
    "MobileNet": ("mobilenet", 1, 0),
    "Whisper encoder": ("whisper-encoder", 1, 0),
    "U-Net": ("unet", 1, 0),
    "Detector": ("detector", 1, 0),
    "Codec": ("codec", 1, 0),
    "VAE decoder": ("vae", 1, 0),
    "EfficientNet": ("efficientnet", 1, 0),
    "Swin": ("swin", 1, 0),
    "DeBERTa 1x128": ("deberta", 1, 128),
    "Stacked LSTM 1x128": ("stacked-lstm", 1, 128),
    "LSTM step": ("lstm", 1, 0),
    "ResNet-50 int8 QOperator": ("resnet50-qoperator", 1, 0),
    "ResNet-50 int8 QDQ": ("resnet50-qdq", 1, 0),
    "MobileNet int8 QDQ": ("mobilenet-qdq", 1, 0),
    "ViT int8 QDQ": ("vit-qdq", 1, 0),
}


def path_of(workload: str) -> str:
    name = WORKLOADS[workload][0]
    return str((quantized_models if name in quantized_models.RECIPES else model_zoo).path(name))


def feeds_of(workload: str) -> dict:
    name, *sizes = WORKLOADS[workload]
    recipe = quantized_models.RECIPES.get(name)
    return model_zoo.feeds(recipe.source if recipe else name, *sizes)


def compiled(path: str, threads: int):
    """The other runtimes compute a QDQ model in integers unasked. The option changes no other model."""
    import oxfuse as ox

    return ox.compile(path, threads=threads, qdq="integer")


def oxfuse(path: str, threads: int) -> Callable[[dict], object]:
    return compiled(path, threads).run


def onnxruntime(path: str, threads: int) -> Callable[[dict], object]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def openvino(path: str, threads: int) -> Callable[[dict], object]:
    import openvino as ov

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)


RUNTIMES = {"oxfuse": oxfuse, "onnxruntime": onnxruntime, "openvino": openvino}
_IMPORTS = {
    "oxfuse": ["oxfuse._public", "oxfuse.onnx.importer", "oxfuse.backends.cpu", "oxfuse.backends.cuda"]
}


def footprint(runtime: str, path: str, feeds: dict, threads: int) -> dict[str, float]:
    """The time to load, imports aside, and the process's peak resident memory, imports included."""
    for module in _IMPORTS.get(runtime, [runtime]):
        importlib.import_module(module)
    start = time.perf_counter()
    run = RUNTIMES[runtime](path, threads)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(feeds)
    # getrusage would count the parent process's memory too.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"load": seconds, "bytes": int(peak[1]) * 1024}


if __name__ == "__main__":
    runtime, workload, threads, path = sys.argv[1:]
    print(json.dumps(footprint(runtime, path, feeds_of(workload), int(threads))))
