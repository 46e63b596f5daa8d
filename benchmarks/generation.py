"""Generation beside llama.cpp. language_models.py makes the files, and says what it needs.

Both take the same tokens, and keep their default caches. `--isa avx2` wants a llama.cpp built for AVX2 alone.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from language_models import gguf_path
from timing import speedup

import oxfuse as ox
from oxfuse import llm

TOKENS = 32
PREFILL = 256


def prompt(length: int, seed: int = 0) -> list[int]:
    return np.random.default_rng(seed).integers(100, 30000, length).tolist()


def decoding(lm: llm.LanguageModel, context: int, batch: int = 1) -> float:
    """The median seconds for a token, with the choice of it. The prompts stay cached from call to call."""
    prompts = [prompt(context, row) for row in range(batch)]
    stream = lm.stream_many(prompts, max_tokens=TOKENS, ignore_eos=True)
    clock = [time.perf_counter() for row, _ in stream if row == batch - 1]
    return float(np.median(np.diff(clock))) / batch


def prefill(lm: llm.LanguageModel, tokens: list[int]) -> float:
    start = time.perf_counter()
    lm.generate(tokens, max_tokens=1)
    return (time.perf_counter() - start) / len(tokens)


def peer_decoding(peer, context: int) -> float:
    """As `decoding`, but with no token chosen."""
    tokens = prompt(context)
    if peer.input_ids[:context].tolist() != tokens:
        peer.reset()
        peer.eval(tokens)
    peer.n_tokens, clock = context, []
    for token in tokens[:TOKENS]:
        peer.eval([token])
        clock.append(time.perf_counter())
    return float(np.median(np.diff(clock)))


def peer_prefill(peer, tokens: list[int]) -> float:
    peer.reset()
    start = time.perf_counter()
    peer.eval(tokens)
    return (time.perf_counter() - start) / len(tokens)


def compare(what: str, ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> None:
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for each, call in zip(times, (ours, theirs)):
            time.sleep(0.05)
            each.append(call())
    rates = " against ".join(f"{1 / statistics.median(each):.0f}" for each in times)
    print(f"{what}: {rates} tokens/s, {speedup(*times):.2f}x", flush=True)


def beside_the_peer(kind: str, threads: int, options: argparse.Namespace) -> None:
    from llama_cpp import Llama

    lm, name = llm.load(gguf_path(kind), threads=threads, isa=options.isa), f"{kind}, {threads} threads"
    peer = Llama(str(gguf_path(kind)), n_ctx=4096, n_threads=threads, n_threads_batch=threads, verbose=False)
    report = partial(compare, rounds=options.rounds)
    for context in (128, 2048) if kind == "Q4_0" else (128,):
        report(
            f"{name}, context {context}",
            partial(decoding, lm, context),
            partial(peer_decoding, peer, context),
        )
    fresh = (prompt(PREFILL, seed) for seed in range(100, 1000))
    report(f"{name}, prefill", lambda: prefill(lm, next(fresh)), lambda: peer_prefill(peer, next(fresh)))
    if kind == "Q4_0":
        batched = llm.load(gguf_path(kind), threads=threads, isa=options.isa)
        eight, one = partial(decoding, batched, 128, 8), partial(decoding, lm, 128)
        report(f"{name}, batch of 8 against 1", eight, one)


def alone(path: Path) -> tuple[float, float]:
    """The seconds to load, and the peak memory in MB."""
    ox.compile(ox.trace(ox.negative, ox.Spec(())))  # Backends are imported on first use.
    start = time.perf_counter()
    lm = llm.load(path, threads=1)
    seconds = time.perf_counter() - start
    lm.generate(prompt(128), max_tokens=TOKENS, ignore_eos=True)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["Q4_0", "Q8_0", "Q4_K_M", "F16"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--isa")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for kind in options.kinds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(alone, gguf_path(kind)).result()
        print(f"{kind}: loads in {seconds:.2f} s, and peaks at {peak:.0f} MB")
    for kind in options.kinds:
        for threads in options.threads:
            beside_the_peer(kind, threads, options)


if __name__ == "__main__":
    main()
