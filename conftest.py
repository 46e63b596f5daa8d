"""Runs any test that asks for `target` on every installed backend and instruction set."""

from collections import defaultdict

import numpy as np
import pytest

from oxfuse._kernels.executor import Executor
from oxfuse.testing import Work, targets
from oxfuse.testing.suite import EXAMPLES


def pytest_addoption(parser):
    group = parser.getgroup("oxfuse")
    group.addoption(
        "--require-backend",
        action="append",
        default=[],
        metavar="NAME",
        help="fail unless this backend (cpu) or instruction set (cpu-avx512) can run; may be repeated",
    )
    group.addoption("--random-graphs", type=int, default=EXAMPLES, metavar="N", help="graphs for each target")
    group.addoption("--random-graphs-seed", type=int, default=0, metavar="SEED", help="seed of those graphs")
    group.addoption("--mutants", type=int, default=300, metavar="N", help="damaged files for each reader")
    group.addoption("--first-mutant", type=int, default=0, metavar="N", help="number of the first of those")
    group.addoption(
        "--separate-slots",
        action="store_true",
        help="allocate each slot of the cpu backend's arena alone, so that a sanitizer sees its ends",
    )


def pytest_sessionstart(session):
    reasons = {name: one.unavailable_reason() for one in targets() for name in (one.backend, one.name)}
    for name in session.config.getoption("require_backend"):
        if reason := reasons.get(name, f"there are only {', '.join(reasons)}"):
            raise pytest.UsageError(f"the required backend `{name}` is unavailable: {reason}")


class SeparateSlots:
    """An Executor without an arena: its slots come as arrays of exactly their sizes."""

    def __init__(self, steps, first_words, arrays, slots, *rest):
        self.inner = Executor(steps, first_words, arrays + slots, 0, *rest)
        self.slots = slice(arrays, arrays + slots)

    def bind(self, words):
        return self.inner.bind(words), words[self.slots]

    def run(self, binding, arrays, *rest):
        inner, sizes = binding
        self.inner.run(inner, [*arrays, *(np.empty(size, np.uint8) for size in sizes)], *rest)


@pytest.fixture(autouse=True)
def separate_slots(pytestconfig, monkeypatch):
    if pytestconfig.getoption("separate_slots"):
        monkeypatch.setattr("oxfuse.backends.cpu.executable.Executor", SeparateSlots)


@pytest.fixture(params=[one.name for one in targets()])
def target(request):
    """An `oxfuse.testing.Target`: `target.compile(source, **options)` is `oxfuse.compile` on it."""
    chosen = next(one for one in targets() if one.name == request.param)
    if reason := chosen.unavailable_reason():
        pytest.skip(f"{chosen.name} is unavailable: {reason}")
    yield chosen
    # As plain data on the report, which is how it gets back from an xdist worker.
    request.node.user_properties.append(
        ("work", (chosen.name, dict(chosen.work.own), dict(chosen.work.left)))
    )


def pytest_terminal_summary(terminalreporter):
    totals = defaultdict(Work)
    for report in terminalreporter.getreports(""):
        if report.when == "teardown" and (counted := dict(report.user_properties).get("work")):
            name, own, left = counted
            totals[name].own.update(own)
            totals[name].left.update(left)
    if totals:
        terminalreporter.section("work by backend")
    for name, work in sorted(totals.items()):
        terminalreporter.line(f"{name} {work}")
