"""The thread pool under contention. `scripts/sanitize thread` looks for races here."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.testing import targets
from oxfuse.testing.fuzz.recipes import numbered_recipe, random_case


def layers(x, w):
    """Each kind of step that threads share."""
    hidden = ox.nn.relu(x @ w + 1)
    image = ox.reshape(hidden, (1, 12, 8, 64))
    convolved = ox.nn.conv(image, ox.reshape(w[:12, :27], (3, 12, 3, 3)), padding=1)
    attended = ox.nn.softmax(hidden @ hidden.T) @ hidden
    return convolved, ox.take(attended, np.arange(3000) % 96, axis=0), ox.sum(ox.exp(x), axis=0)


@pytest.mark.parametrize("cpu", targets("cpu"), ids=lambda target: target.name)
def test_callers_that_compete_for_waking_and_sleeping_workers_get_the_same_bits(cpu):
    normal = np.random.default_rng(0).standard_normal
    feeds = [normal(shape, np.float32) for shape in ((96, 80), (80, 64))]
    graph = ox.trace(layers, *(ox.Spec(x.shape) for x in feeds))
    models = [cpu.compile(graph, threads=threads) for threads in (1, 2, 3, 8)]
    wanted = list(map(ox.digest, models[0].run(feeds)))

    def run(turn):
        time.sleep(0.002 * (turn % 7 == 0))  # Long enough for the workers to fall asleep.
        return list(map(ox.digest, models[turn % 4].run(feeds)))

    assert all(run(turn) == wanted for turn in range(16))
    with ThreadPoolExecutor(4) as callers:
        assert all(found == wanted for found in callers.map(run, range(48)))


def test_random_graphs_keep_their_bits_on_many_threads():
    for number in range(1000, 1030):
        random_case(number, numbered_recipe(number)).check(targets("cpu")[-1], [{"threads": 8}])
