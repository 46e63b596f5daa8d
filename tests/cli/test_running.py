import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxfuse as ox

LINE = '{"outputs":[{"name":"y","shape":[1,2],"values":[0.0,1.25]},{"name":"h","shape":[1,2],"values":[-5.0,1.25]}]}\n'  # noqa: E501
CHUNK = "run graph.json --inputs inputs.json"


def test_every_backend_prints_the_same_line(oxfuse, target):
    chosen = f"--backend {target.backend} " + "".join(f"--isa {isa}" for isa in target.options.values())
    result = oxfuse(f"{CHUNK} {chosen}")
    assert (result.out, result.err) == (LINE, "")


@pytest.mark.parametrize("flags", ["--no-opt", "--disable-pass cse --disable-pass fold", "--max-macs 4"])
def test_options_change_nothing_in_the_line(oxfuse, flags):
    assert oxfuse(f"{CHUNK} {flags}").out == LINE


def test_the_graphs_of_dump_ir_stay_out_of_the_result(oxfuse):
    result = oxfuse(f"{CHUNK} --dump-ir")
    assert (result.out, result.err.count("= matmul(")) == (LINE, 5)


def test_a_terminal_gets_a_summary_of_large_outputs_only(oxfuse, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert oxfuse(CHUNK).out == LINE
    y = np.float32(oxfuse("run graph.json --dim rows=500 --json").json()["outputs"][0]["values"])
    summary = oxfuse("run graph.json --dim rows=500").lines
    assert (len(summary), summary[0]) == (4, f"y: float32[500, 2] sha256:{ox.digest(y)}")


def test_outputs_go_to_files_and_come_back_as_inputs(oxfuse):
    digests = oxfuse(f"{CHUNK} -o all.npz -o h=h.npy -o all.json --json").json()["outputs"]
    assert digests[1]["sha256"] == ox.digest(np.load("h.npy"))
    assert Path("all.json").read_text() == LINE
    for given in ("h.npy", "x=h.npy"):
        assert oxfuse(f"run graph.json -i {given}").json()["outputs"][1]["values"] == [-7.5, -2.1875]


@pytest.mark.parametrize(
    "flags",
    [
        "-o both.npy",
        "-o missing/out.npz",
        "--manifest missing/m.json",
        "-o graph.json",
        "--manifest inputs.json",
        "--manifest kept.npz",
    ],
)
def test_a_run_that_cannot_write_every_file_changes_none(oxfuse, folder, flags):
    Path("kept.npz").write_bytes(b"earlier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    oxfuse(f"{CHUNK} -o kept.npz {flags}", status=1)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_manifest_replays_with_another_instruction_set(oxfuse, folder):
    oxfuse("run model.onnx --dim length=5 --seed 3 --manifest run.json")
    assert folder.name not in Path("run.json").read_text()
    lines = oxfuse("replay run.json model.onnx --isa portable --no-opt").lines
    assert "cpu portable" in lines[1]
    assert lines[-2:] == ["output `embedding`: identical", "verdict: confirmed"]


def test_a_replay_that_differs_fails(oxfuse):
    oxfuse(f"{CHUNK} --manifest run.json")
    Path("other.json").write_text(json.dumps({"x": {"shape": [1, 2], "values": [1, 4]}}))
    result = oxfuse("replay run.json graph.json -i other.json --json", status=1)
    assert result.json()["verdict"].endswith("because of the input `x`")
    assert result.err.startswith("error[E110]")


def test_bench_gives_the_steps_and_the_runs(oxfuse):
    timing = oxfuse("bench graph.json --dim rows=5 --seconds 0 --json").json()
    assert (timing["runs"], sum(step["flops"] for step in timing["profile"])) == (3, 40)
    lines = oxfuse("bench graph.json --seconds 0 --backend reference").lines
    assert "input x: float32[1, 2]" in lines
    assert lines[-1].startswith("run: median")


def test_bench_sums_by_kind_and_shows_only_the_slowest_steps(oxfuse):
    timing = oxfuse("bench model.onnx --seconds 0 --json").json()
    for key in "seconds", "flops":
        by_kind, by_step = (sum(each[key] for each in timing[part]) for part in ("kinds", "profile"))
        assert by_kind == pytest.approx(by_step)
    assert {"matmul", "take"} <= {each["kind"] for each in timing["kinds"]}
    kinds, steps, _ = oxfuse("bench model.onnx --seconds 0 --backend reference").out.split("\n\n")
    assert int(kinds.split()[-3]) > 10
    times = [float(line.split()[0]) for line in steps.splitlines()[1:]]
    assert (len(times), times) == (10, sorted(times, reverse=True))


@pytest.mark.parametrize("alias", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("run split.dot -i tokens=t.npy -i mask.npy -o", "weights.safetensors"),
        ("run split.dot -i tokens=t.npy -i mask.npy -o", "t.npy"),
        ("run split.dot -i tokens=t.npy -i mask.npy -o embedding=", "mask.npy"),
        ("run split.dot --random --manifest", "weights.safetensors"),
        ("run split.dot --random --manifest", "split.dot"),
        ("inspect split.dot --picture", "split.dot"),
    ],
)
def test_no_command_writes_over_a_file_that_it_reads(oxfuse, folder, line, victim, alias):
    onnx.save(
        onnx.load("model.onnx"), "split.dot", save_as_external_data=True, location="weights.safetensors"
    )
    for name in "t.npy", "mask.npy":
        np.save(name, np.int64([[1, 1]]))
    if alias:
        alias(Path(f"other-{victim}"), victim)
        victim = f"other-{victim}"
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "also reads it" in oxfuse(f"{line} {victim}".replace("= ", "="), status=1).err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
