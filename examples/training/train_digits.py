"""Trains a convolutional network on scikit-learn's digits. Every machine ends with the same weights."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import oxfuse as ox

EPOCHS = 6
BATCH = 32
RATE = 0.02
HELD_OUT = 389
"""Of 1,797 images, which leaves a whole number of batches."""

SHAPES = {"conv1": (12, 1, 3, 3), "conv2": (24, 12, 2, 2), "dense": (10, 24 * 2 * 2)}

Weights = dict[str, Any]


class Digits(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[np.int64]


class Epoch(NamedTuple):
    weights: Weights
    loss: float
    accuracy: float
    """On the held-out images."""


def scores(weights: Weights, images: Any) -> Any:
    x = ox.nn.relu(ox.nn.conv(images, weights["conv1"], weights["conv1.bias"]))
    x = ox.nn.relu(ox.nn.conv(ox.nn.max_pool(x, 2), weights["conv2"], weights["conv2.bias"]))
    return x.reshape(x.shape[0], -1) @ weights["dense"].T + weights["dense.bias"]


def cross_entropy(weights: Weights, batch: Digits) -> Any:
    log_odds = ox.nn.log_softmax(scores(weights, batch.images))
    return -ox.take_along_axis(log_odds, batch.labels[:, None]).mean()


def step(weights: Weights, moments: Weights, batch: Digits, rate: float, number: int) -> tuple[Any, ...]:
    """One update by Adam. Its powers are computed here because those of Python vary with the platform."""
    loss, gradients = ox.value_and_grad(cross_entropy)(weights, batch)
    rate = rate * ox.sqrt(1 - 0.99**number) / (1 - 0.9**number)
    new_weights, new_moments = {}, {}
    for name, gradient in gradients.items():
        mean, square = moments[name]
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        new_weights[name] = weights[name] - rate * mean / (ox.sqrt(square) + 1e-8)
        new_moments[name] = mean, square
    return loss, new_weights, new_moments


def initial_weights(random: np.random.RandomState) -> Weights:
    weights = {}
    for name, shape in SHAPES.items():
        # Uniform, since a normal variate goes through the platform's logarithm.
        uniform = random.random_sample(shape) * 2 - 1
        weights[name] = (uniform * math.sqrt(3 / math.prod(shape[1:]))).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    return weights


def split_digits(random: np.random.RandomState) -> tuple[Digits, Digits]:
    """Images to train on, and others to test on."""
    digits = load_digits()
    images, labels = (digits.images[:, None] / 8 - 1).astype(np.float32), digits.target.astype(np.int64)
    held_out, rest = np.split(random.permutation(len(labels)), [HELD_OUT])
    return Digits(images[rest], labels[rest]), Digits(images[held_out], labels[held_out])


def train(epochs: int = EPOCHS, seed: int = 0, **options: Any) -> Iterator[Epoch]:
    """`options` are those of `ox.jit`."""
    # NumPy promises never to change the numbers of this generator, unlike those of `default_rng`.
    random = np.random.RandomState(seed)
    training, held_out = split_digits(random)
    weights = initial_weights(random)
    moments = {name: (np.zeros_like(weight), np.zeros_like(weight)) for name, weight in weights.items()}
    update, predict = ox.jit(step, **options), ox.jit(scores, **options)
    done, total = 0, epochs * len(training.labels) // BATCH
    for _ in range(epochs):
        losses = []
        for chosen in random.permutation(len(training.labels)).reshape(-1, BATCH):
            batch = Digits(training.images[chosen], training.labels[chosen])
            loss, weights, moments = update(weights, moments, batch, RATE * (1 - done / total), done + 1)
            losses.append(float(loss))
            done += 1
        right = predict(weights, held_out.images).argmax(-1) == held_out.labels
        yield Epoch(weights, math.fsum(losses) / len(losses), float(right.mean()))


def digest(weights: Weights) -> str:
    return ox.digest(np.concatenate(list(weights.values()), axis=None))


@click.command(help=__doc__)
@click.option("--epochs", type=click.IntRange(1), default=EPOCHS, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--backend", default="cpu", show_default=True)
@click.option("--isa", help="The instruction set of the cpu backend.")
@click.option("--threads", type=int)
def main(epochs: int, seed: int, **options: Any) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    try:
        for number, epoch in enumerate(train(epochs, seed, **given), start=1):
            click.echo(f"epoch {number}: loss {epoch.loss:.4f}, held-out accuracy {epoch.accuracy:.1%}")
    except ox.OxfuseError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"weights: {digest(epoch.weights)}")


if __name__ == "__main__":
    main()
