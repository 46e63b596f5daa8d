import json
from pathlib import Path

import pytest

ANALYZE = "analyze graph.json --inputs given.json"
CONFORM = "conform theirs.json --graph graph.json --inputs inputs.json"


def write(name, contents):
    Path(name).write_text(contents if isinstance(contents, str) else json.dumps(contents))


def theirs(*entries):
    outputs = [{"name": name, "shape": [1, len(values)], "values": values} for name, values in entries]
    write("theirs.json", {"outputs": outputs})


def test_points_get_the_values_of_run_and_their_bounds(oxfuse):
    found = oxfuse("analyze graph.json --inputs inputs.json")
    assert len(found.lines) == 1 and " " not in found.out
    outputs = found.json()["outputs"]
    assert [list(output) for output in outputs] == [["name", "shape", "values", "bounds"]] * 2
    assert all(0 <= bound < 1e-14 for output in outputs for bound in output.pop("bounds"))
    assert outputs == oxfuse("run graph.json --inputs inputs.json").json()["outputs"]


def test_an_element_that_overflows_has_no_bound(oxfuse):
    write("given.json", {"x": {"shape": [1, 2], "values": [0, 3e38]}})
    h = oxfuse(ANALYZE).json()["outputs"][1]
    assert (h["values"][0], h["bounds"][0]) == ("-Infinity", None) and h["bounds"][1] is not None


@pytest.mark.parametrize(("hi", "top"), [([1, 3], 1.25), ([2, 4], 2)])
def test_any_box_gives_ranges(oxfuse, hi, top):
    write("given.json", {"x": {"shape": [1, 2], "lo": [1, 3], "hi": hi}})
    y, _ = oxfuse(ANALYZE).json()["outputs"]
    assert list(y) == ["name", "shape", "lo", "hi"] and y["shape"] == [1, 2]
    assert y["lo"][0] == y["hi"][0] == 0
    assert 1.25 - 1e-6 < y["lo"][1] <= 1.25 and top <= y["hi"][1] < top + 1e-6


@pytest.mark.parametrize(
    ("entry", "code"),
    [
        ('"x": {"shape": [1, 2], "lo": [0, 2], "hi": [1, 1]}', "E022"),
        ('"x": {"shape": [1, 2], "lo": [0, 0], "hi": [1, 1e999]}', "E012"),
        ('"x": {"shape": [1, 2], "lo": [0, 0], "hi": [1, 1e39]}', "E012"),
        ('"x": {"shape": [1, 2], "lo": [0, "NaN"], "hi": [1, 1]}', "E012"),
        ('"x": {"shape": [1, 2], "lo": [0], "hi": [1, 1]}', "E008"),
        ('"x": {"shape": [1, 3], "lo": [0, 0, 0], "hi": [1, 1, 1]}', "E014"),
        ('"x": {"shape": [1, 2], "lo": [0, 0]}', "E102"),
        ('"x": {"shape": [1, 2], "values": [0, 0], "lo": [0, 0], "hi": [1, 1]}', "E102"),
        ('"z": {"shape": [], "lo": [0], "hi": [1]}', "E105"),
        ("", "E104"),
    ],
)
def test_a_bad_box_is_refused(oxfuse, entry, code):
    write("given.json", f"{{{entry}}}")
    failed = oxfuse(ANALYZE, status=1)
    assert failed.err.startswith(f"error[{code}]") and not failed.out


def test_inputs_are_needed_and_must_have_the_dimensions_given(oxfuse):
    assert oxfuse("analyze graph.json", status=1).err.startswith("error[E103]")
    write("given.json", {"x": {"shape": [1, 2], "lo": [0, 0], "hi": [1, 1]}})
    assert oxfuse(f"{ANALYZE} --dim rows=1").json()
    assert oxfuse(f"{ANALYZE} --dim rows=2", status=1).err.startswith("error[E014]")


def test_run_takes_no_box(oxfuse):
    write("given.json", {"x": {"shape": [1, 2], "lo": [0, 0], "hi": [1, 1]}})
    assert "only `analyze` and `conform`" in oxfuse("run graph.json --inputs given.json", status=1).err


def test_a_measurement_takes_no_box(oxfuse):
    write("given.json", {"x": {"shape": [1, 2], "lo": [0, 0], "hi": [1, 1]}})
    assert "not with --measure" in oxfuse(f"{ANALYZE} --measure", status=1).err


def test_an_unknown_runtime_is_wrong_usage(oxfuse):
    assert "takes onnxruntime or" in oxfuse("conform --graph model.onnx --against openvino", status=2).err


def test_results_in_any_order_are_reported_in_that_of_the_graph(oxfuse):
    theirs(("h", [-5, 1.25]), ("y", [0, 1.25]))
    assert oxfuse(CONFORM).lines == [
        "y: 2 of 2 inside, 0 outside, 0 unresolved",
        "h: 2 of 2 inside, 0 outside, 0 unresolved",
        "verdict: inside",
    ]


@pytest.mark.parametrize("wrong", [1.5, "NaN", "Infinity"])
def test_the_first_element_outside_is_shown_with_the_range_of_analyze(oxfuse, wrong):
    write("given.json", {"x": {"shape": [1, 2], "lo": [1, 3], "hi": [1, 3]}})
    y = oxfuse(ANALYZE).json()["outputs"][0]
    theirs(("y", [0, wrong]), ("h", [-5, 1.25]))
    failed = oxfuse(CONFORM, status=1)
    place = f"first outside at index 1: {wrong} is not in [{y['lo'][1]}, {y['hi'][1]}]"
    assert failed.lines[::2] == [f"y: 1 of 2 inside, 1 outside, 0 unresolved; {place}", "verdict: outside"]
    assert failed.err.startswith("error[E114]")


def test_an_unbounded_element_is_unresolved(oxfuse):
    write("inputs.json", {"x": {"shape": [1, 2], "lo": [0, 0], "hi": [1, 3e38]}})
    theirs(("y", [0, 1]), ("h", [0, 1]))
    failed = oxfuse(CONFORM, status=1)
    assert failed.lines[1:] == ["h: 1 of 2 inside, 0 outside, 1 unresolved", "verdict: unresolved"]
    assert failed.err.startswith("error[E114]")


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ([], "E115"),
        ([("h", [-5])], "E115"),
        ([("h", [-5, 1.25]), ("z", [1])], "E115"),
        ([("h", [-5, 1.25])] * 2, "E111"),
        ([("h", [None, 1.25])], "E102"),
    ],
)
def test_results_that_do_not_match_the_graph_are_refused(oxfuse, more, code):
    theirs(("y", [0, 1.25]), *more)
    failed = oxfuse(CONFORM, status=1)
    assert failed.err.startswith(f"error[{code}]") and not failed.out


def test_what_run_prints_conforms_though_an_output_repeats(oxfuse):
    write("graph.json", json.loads(Path("graph.json").read_text()) | {"outputs": ["y", "x", "y"]})
    write("theirs.json", oxfuse("run graph.json --inputs inputs.json").out)
    assert [line.split(":")[0] for line in oxfuse(CONFORM).lines] == ["y", "x", "y", "verdict"]
