"""Runs any test that asks for `target` on every installed backend and instruction set."""

import gc
import hashlib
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
    group.addoption("--exhaustive", action="store_true", help="run the slow tests, and each sweep whole")
    group.addoption("--random-graphs", type=int, default=EXAMPLES, metavar="N", help="graphs for each target")
    group.addoption("--random-graphs-seed", type=int, default=0, metavar="SEED", help="seed of those graphs")
    group.addoption("--bounds-cases", type=int, default=240, metavar="N", help="graphs for certified bounds")
    group.addoption("--mutants", type=int, default=300, metavar="N", help="damaged files for each reader")
    group.addoption("--first-mutant", type=int, default=0, metavar="N", help="number of the first of those")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: without --exhaustive, a fixed subset of the file's sweep runs")
    config.addinivalue_line("markers", "slow: runs only with --exhaustive")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Drops slow tests. Of a file's `sweep`, keeps enough to run each test and each parameter's value."""
    if config.getoption("exhaustive"):
        return
    swept = [item for item in items if item.get_closest_marker("sweep")]
    covered, spared = defaultdict(set), {item for item in items if item.get_closest_marker("slow")}
    for item in sorted(swept, key=lambda item: hashlib.sha256(item.nodeid.encode()).digest()):
        covers = {item.originalname, *item.callspec.params.items()}
        if covers <= covered[item.path]:
            spared.add(item)
        covered[item.path] |= covers
    config.hook.pytest_deselected(items=list(spared))
    items[:] = [item for item in items if item not in spared]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and collected tests last to the end, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        # A graph is thousands of objects that live through the default of 700 and then die without help.
        gc.set_threshold(50_000)
        gc.enable()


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
