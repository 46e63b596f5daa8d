"""Loops over tiny arrays under `scan`, beside JAX on one thread. It needs `pip install jax`.

python benchmarks/scan.py [WORD ...]    # only the cases whose names have one of the words
"""

import os
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from timing import in_turn, speedup

import oxfuse as ox

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
import jax

jax.config.update("jax_enable_x64", True)
STEPS = 10_000
rng = np.random.default_rng(0)


def rk4(xp: Any, scan: Any, start: Any, *, field: Callable[..., Any]) -> Any:
    def step(y: Any, _: None) -> tuple[Any, Any]:
        h = 0.005
        k1 = field(xp, y)
        k2 = field(xp, y + h / 2 * k1)
        k3 = field(xp, y + h / 2 * k2)
        k4 = field(xp, y + h * k3)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return scan(step, start, None, STEPS)[1]


def lorenz(xp: Any, state: Any) -> Any:
    x, y, z = state
    return xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def lorenz96(xp: Any, x: Any) -> Any:
    return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + 8


def pendulum(xp: Any, state: Any) -> Any:
    return xp.stack([state[1], -9.81 * xp.sin(state[0]) - 0.1 * state[1]])


def kalman(xp: Any, scan: Any, f: Any, h: Any, q: Any, r: Any, observations: Any) -> Any:
    def step(state: Any, z: Any) -> tuple[Any, Any]:
        x, p = f @ state[0], f @ state[1] @ f.T + q
        gain = xp.linalg.solve(h @ p @ h.T + r, h @ p).T
        x = x + gain @ (z - h @ x)
        return (x, (identity - gain @ h) @ p), x

    identity = xp.eye(f.shape[0], dtype=f.dtype)
    return scan(step, (xp.zeros_like(f[0]), identity), observations)[1]


def tracking(states: int, seen: int) -> list[np.ndarray]:
    f = 0.9 * np.eye(states) + 0.05 * np.eye(states, k=1)
    h, observations = rng.normal(size=(seen, states)), rng.normal(size=(STEPS, seen))
    return [f, h, 0.1 * np.eye(states), np.eye(seen), observations]


def cases() -> Iterator[tuple[str, Callable[..., Any], list[np.ndarray]]]:
    for dtype in (np.float32, np.float64):
        for name, function, arguments in (
            ("RK4, Lorenz", partial(rk4, field=lorenz), [np.ones(3)]),
            ("RK4, pendulum", partial(rk4, field=pendulum), [np.ones(2)]),
            ("RK4, Lorenz 96 of 40", partial(rk4, field=lorenz96), [rng.normal(size=40)]),
            ("Kalman, 4 states", kalman, tracking(4, 2)),
            ("Kalman, 12 states", kalman, tracking(12, 6)),
        ):
            yield f"{name}, {dtype.__name__}", function, [x.astype(dtype) for x in arguments]


def finished(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments).block_until_ready()


def main() -> None:
    print(f"{'ns a step':32} {'oxfuse':>8} {'JAX':>8} {'speed':>7}")
    for name, function, arguments in cases():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        ours = partial(ox.jit(partial(function, ox, ox.scan), threads=1), *arguments)
        compiled = jax.jit(partial(function, jax.numpy, jax.lax.scan))
        theirs = partial(finished, compiled, *map(jax.numpy.asarray, arguments))
        # Chaos parts the two later on.
        np.testing.assert_allclose(ours()[:100], theirs()[:100], rtol=1e-3, atol=1e-4)
        times = in_turn({"ours": ours, "theirs": theirs}, rounds=3)
        medians = (statistics.median(each) / STEPS * 1e9 for each in times.values())
        print(f"{name:32}", *(f"{each:8.0f}" for each in medians), f"{speedup(*times.values()):6.2f}x")


if __name__ == "__main__":
    main()
