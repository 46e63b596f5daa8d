import json

import numpy as np
import pytest

import oxfuse as ox

WEIGHTS = np.ones((4, 6), np.float32)
FEEDS = [np.ones((3, 4), np.float32)]


@pytest.fixture
def graph(chain):
    return chain(
        ["n", 4], ("MatMul", {"b": WEIGHTS}), ("Relu", {}), ("MatMul", {"b": WEIGHTS.T}), ("Cast", {"to": 8})
    )


def test_a_step_has_its_source_nodes_and_its_work_at_the_size_that_was_fed(graph):
    first = ox.compile(graph).profile(FEEDS)[0]
    assert (first.name, first.nodes, first.flops) == ("matmul maximum [3, 6]", ("n0", "n1"), 2 * 3 * 4 * 6)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_profile_covers_every_node_whichever_backend_runs_it(graph, backend):
    profile = ox.compile(graph, backend).profile(FEEDS)
    assert {node for step in profile for node in step.nodes} >= {"n0", "n1", "n3"}
    assert sum(step.flops for step in profile) == 2 * (2 * 3 * 4 * 6)
    assert len(str(profile).splitlines()) == len(profile) + 2


def test_a_chrome_trace_has_the_steps_in_order(graph, tmp_path):
    profile = ox.compile(graph).profile(FEEDS)
    profile.save_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step.name for step in profile]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
