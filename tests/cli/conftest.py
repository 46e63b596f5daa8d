import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from oxfuse.cli import main
from oxfuse.demo import MODEL

GRAPH = {
    "format_version": 1,
    "inputs": [{"name": "x", "dtype": "f32", "shape": ["rows", 2]}],
    "constants": [{"name": "w", "dtype": "f32", "shape": [2, 2], "values": [1, 0.5, -2, 0.25]}],
    "nodes": [
        {"name": "h", "op": "MatMul", "inputs": ["x", "w"]},
        {"name": "y", "op": "Relu", "inputs": ["h"]},
    ],
    "outputs": ["y", "h"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, with graph.json, inputs.json for it, and the demo as model.onnx."""
    monkeypatch.chdir(tmp_path)
    Path("graph.json").write_text(json.dumps(GRAPH))
    Path("inputs.json").write_text('{"x": {"shape": [1, 2], "values": [1, 3]}}')
    shutil.copy(MODEL, "model.onnx")
    return tmp_path


@pytest.fixture
def oxfuse(capsys):
    """Runs the command in this process, and checks its exit status."""

    def call(line, *more, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *more])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return SimpleNamespace(out=out, err=err, lines=out.splitlines(), json=lambda: json.loads(out))

    return call
