"""Runs any test that asks for `target` on every installed backend and instruction set."""

from collections import defaultdict

import pytest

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
    group.addoption("--require-torch", action="store_true", help="fail, and do not skip, without PyTorch")
    group.addoption("--random-graphs", type=int, default=EXAMPLES, metavar="N", help="graphs for each target")
    group.addoption("--random-graphs-seed", type=int, default=0, metavar="SEED", help="seed of those graphs")
    group.addoption("--bounds-cases", type=int, default=240, metavar="N", help="graphs for certified bounds")
    group.addoption("--mutants", type=int, default=300, metavar="N", help="damaged files for each reader")
    group.addoption("--first-mutant", type=int, default=0, metavar="N", help="number of the first of those")


def pytest_sessionstart(session):
    reasons = {name: one.unavailable_reason() for one in targets() for name in (one.backend, one.name)}
    for name in session.config.getoption("require_backend"):
        if reason := reasons.get(name, f"there are only {', '.join(reasons)}"):
            raise pytest.UsageError(f"the required backend `{name}` is unavailable: {reason}")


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
