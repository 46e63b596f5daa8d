import json
from pathlib import Path

import pytest

import oxfuse as ox
from oxfuse.cli.console import say_table

AWKWARD = '../[bold]<b>&lt;"\\N\x1b[2J\né'
AS_TEXT = r'../[bold]<b>&lt;"\N\x1b[2J\né'


@pytest.fixture
def awkward():
    """graph.json, with an awkward name for an output."""
    Path("graph.json").write_text(Path("graph.json").read_text().replace('"y"', json.dumps(AWKWARD)))


def test_check_lists_the_interface(oxfuse):
    assert oxfuse("check graph.json").lines == [
        "input x: float32[rows, 2]",
        "output y: float32[rows, 2]",
        "output h: float32[rows, 2]",
        "ok",
    ]
    assert oxfuse("check graph.json --json").json()["inputs"][0]["shape"] == ["rows", 2]


def test_inspect_shows_the_graph_after_each_pass_that_runs(oxfuse):
    lines = oxfuse("inspect graph.json --dump-ir --disable-pass layout --dim rows=300").lines
    stages = [line.removeprefix("== graph ") for line in lines if line.startswith("== graph")]
    assert stages == ["as read", "after fold", "after cse", "after dce"]
    assert {"layout: skipped", "multiply-adds: 1,200"} < set(lines)


def test_the_arena_grows_with_the_batch(oxfuse):
    small, large = (oxfuse(f"inspect model.onnx --json --dim batch={n}").json() for n in (1, 8))
    assert 0 < small["arena_bytes"] < large["arena_bytes"]
    assert len(small["plan"][0]["steps"]) < len(small["plan"][0]["primitives"])


def test_backends_gives_the_reason_for_each_that_cannot_run(oxfuse):
    listed = {each["name"]: each["unavailable"] for each in oxfuse("backends --json").json()["backends"]}
    assert listed == {name: each.unavailable_reason() for name, each in ox.installed_backends().items()}
    assert oxfuse("backends").lines[1].split()[:3] == ["cpu", "yes", "portable"]


@pytest.mark.parametrize("line", ["check", "verify --backend reference", "run --random -o out.npz"])
def test_a_name_is_printed_as_text_and_makes_no_file(oxfuse, awkward, folder, line):
    assert f"{AS_TEXT}: float32" in oxfuse(line, "graph.json").out
    assert {path.name for path in folder.iterdir()} <= {"graph.json", "inputs.json", "model.onnx", "out.npz"}


def test_a_name_keeps_its_characters_in_json(oxfuse, awkward):
    assert oxfuse("run graph.json --random").json()["outputs"][0]["name"] == AWKWARD


def test_a_name_is_text_in_a_picture(oxfuse, awkward):
    oxfuse("inspect graph.json --picture graph.dot")
    source = Path("graph.dot").read_text("utf-8")
    assert r'output0 [label="../[bold]<b>&amp;lt;\"\\N\\x1b[2J\\né\nfloat32[rows, 2]"' in source
    assert "input0 -> node0" in source


def test_a_name_is_text_in_a_table(capsys):
    say_table(["name"], [[AWKWARD]])
    assert capsys.readouterr().out == f"name\n{AS_TEXT}\n"
