"""Times rivals in turn, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

# Long enough for the last rival's idle threads to stop spinning.
_PAUSE = 0.05
_BURST = 0.15


def _burst(call: Callable[[], object]) -> float:
    """The median time of a call, once its threads are awake and its data is in cache."""
    time.sleep(_PAUSE)
    call()
    times: list[float] = []
    end = time.perf_counter() + _BURST
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turn(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each rival's seconds per call, for each round."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            times[name].append(_burst(call))
    return times


def speedup(ours: list[float], theirs: list[float]) -> float:
    """The median, over the rounds, of how many times faster ours was."""
    return statistics.median(their / our for our, their in zip(ours, theirs))
