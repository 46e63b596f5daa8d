"""Finds the principal axes of scikit-learn's digits, follows the Lorenz system, and prints one digest."""

from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import oxfuse as ox

COMPONENTS = 10
STEPS = 100_000
DT = 0.01
SIGMA, RHO, BETA = 10, 28, 8 / 3


class Components(NamedTuple):
    axes: Any
    scores: Any
    explained: Any
    """Each axis's share of the variance."""


class Results(NamedTuple):
    components: Components
    path: NDArray[np.float64]
    nudged_path: NDArray[np.float64]
    """From a start whose x is the next float."""


def pca(samples: Any) -> Components:
    centered = samples - samples.mean(0)
    variances, vectors = ox.linalg.eigh(centered.T @ centered)
    axes = vectors[:, ::-1][:, :COMPONENTS]
    return Components(axes.T, centered @ axes, variances[::-1][:COMPONENTS] / variances.sum())


def lorenz(state: Any) -> Any:
    x, y, z = state
    return ox.stack([SIGMA * (y - x), x * (RHO - z) - y, x * y - BETA * z])


def simulate(start: Any, steps: int) -> Any:
    """The state after each step of the classical Runge-Kutta method."""

    def step(state: Any, _: None) -> tuple[Any, Any]:
        k1 = lorenz(state)
        k2 = lorenz(state + DT / 2 * k1)
        k3 = lorenz(state + DT / 2 * k2)
        k4 = lorenz(state + DT * k3)
        state = state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state, state

    return ox.scan(step, start, length=steps)[1]


def compute(steps: int = STEPS, **options: Any) -> Results:
    """`options` are those of `ox.jit`."""
    starts = np.array([[1, 1, 1], [np.nextafter(1, 2), 1, 1]])
    paths = ox.jit(ox.vmap(lambda start: simulate(start, steps)), **options)(starts)
    return Results(ox.jit(pca, **options)(load_digits().data), *paths)


def digest(results: Results) -> str:
    return ox.digest(np.concatenate([*results.components, results.path, results.nudged_path], axis=None))


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(1), default=STEPS, show_default=True)
@click.option("--backend", default="cpu", show_default=True)
@click.option("--isa", help="The instruction set of the cpu backend.")
@click.option("--threads", type=int)
def main(steps: int, **options: Any) -> None:
    try:
        results = compute(steps, **{name: value for name, value in options.items() if value is not None})
    except ox.OxfuseError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{COMPONENTS} axes explain {results.components.explained.sum():.1%} of the digits' variance")
    click.echo(f"end of the path:    {results.path[-1].tolist()}")
    click.echo(f"started 1 ulp away: {results.nudged_path[-1].tolist()}")
    (apart,) = np.nonzero(abs(results.path - results.nudged_path).max(1) > 1)
    if len(apart):
        click.echo(f"the paths are more than 1 apart after {apart[0] + 1} steps")
    click.echo(f"digest: {digest(results)}")


if __name__ == "__main__":
    main()
