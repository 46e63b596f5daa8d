import re
from pathlib import Path

import pytest
from click.testing import CliRunner

# The output that the example's README shows.
SHOWN = (Path(__file__).parents[2] / "examples/training/README.md").read_text("utf-8")


@pytest.fixture
def digits(example):
    return example("training/train_digits")


def test_every_target_ends_with_the_same_accurate_weights(digits, target):
    *_, last = digits.train(backend=target.backend, threads=1, **target.options)
    assert last.accuracy >= 0.95
    assert f"weights: {digits.digest(last.weights)}" in SHOWN


@pytest.mark.parametrize("threads", ["2", "5"])
def test_the_command_prints_the_same_on_any_number_of_threads(digits, threads):
    result = CliRunner().invoke(digits.main, ["--threads", threads])
    assert result.output == re.search(r"```text\n(.*?)```", SHOWN, re.DOTALL)[1]
