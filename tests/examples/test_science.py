import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

# The output that the example's README shows.
SHOWN = (Path(__file__).parents[2] / "examples/science/README.md").read_text("utf-8")
FEW_STEPS = 200


@pytest.fixture(scope="module")
def science(example):
    return example("science/pca_and_chaos")


@pytest.fixture(scope="module")
def short(science):
    return science.compute(FEW_STEPS)


@pytest.mark.slow
def test_every_target_gives_one_digest(science, short, target):
    options = {"backend": target.backend, "threads": 1, **target.options}
    if target.backend == "cpu":
        assert f"digest: {science.digest(science.compute(**options))}" in SHOWN
    else:
        assert science.digest(science.compute(FEW_STEPS, **options)) == science.digest(short)


@pytest.mark.parametrize("threads", ["2", "5"])
def test_the_command_prints_the_same_on_any_number_of_threads(science, threads):
    result = CliRunner().invoke(science.main, ["--threads", threads])
    assert result.output == re.search(r"```text\n(.*?)```", SHOWN, re.DOTALL)[1]


def test_the_components_are_scikit_learns(science, short):
    theirs = pytest.importorskip("sklearn.decomposition").PCA(science.COMPONENTS, svd_solver="full")
    axes, scores, explained = short.components
    np.testing.assert_allclose(scores, theirs.fit_transform(science.load_digits().data), atol=1e-9)
    np.testing.assert_allclose(axes, theirs.components_, atol=1e-12)
    np.testing.assert_allclose(explained, theirs.explained_variance_ratio_)


def test_the_path_starts_as_scipys_does(science, short):
    def slope(_, state):
        x, y, z = state
        return 10 * (y - x), 28 * x - x * z - y, x * y - 8 * z / 3

    times = science.DT * np.arange(1, FEW_STEPS + 1)
    solve_ivp = pytest.importorskip("scipy.integrate").solve_ivp
    wanted = solve_ivp(slope, (0, times[-1]), [1, 1, 1], t_eval=times, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(short.path, wanted.y.T, atol=2e-3)
