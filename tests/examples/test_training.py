import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import oxfuse as ox

# The output that the example's README shows.
SHOWN = (Path(__file__).parents[2] / "examples/training/README.md").read_text("utf-8")


@pytest.fixture
def digits(example):
    return example("training/train_digits")


def test_a_plugin_that_runs_part_of_each_step_gets_the_same_weights(digits):
    if "plain" not in ox.available_backends():
        pytest.skip("the example backend is not installed")
    first, second = (next(digits.train(backend=backend)).weights for backend in ("plain", "cpu"))
    assert digits.digest(first) == digits.digest(second)


@pytest.mark.slow
def test_every_target_ends_with_the_same_accurate_weights(digits, target):
    if target.backend == "plain":
        pytest.skip("it is slow, and is held to the first epoch instead")
    *_, last = digits.train(backend=target.backend, threads=1, **target.options)
    assert last.accuracy >= 0.95
    assert f"weights: {digits.digest(last.weights)}" in SHOWN


@pytest.mark.parametrize("threads", ["2", "5"])
def test_the_command_prints_the_same_on_any_number_of_threads(digits, threads):
    result = CliRunner().invoke(digits.main, ["--threads", threads])
    assert result.output == re.search(r"```text\n(.*?)```", SHOWN, re.DOTALL)[1]
