import runpy
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import oxfuse as ox
from oxfuse.demo import __main__ as demo

DIGEST = "a636d5ba23ce5cbe82f0e6a4c9f3f6f8ae99a8cba5094484757692bf1b6d6691"


def test_the_script_reproduces_the_bundled_model():
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts/make_demo_model.py"))
    assert script["make_model"]() == onnx.load_model_from_string(demo.MODEL.read_bytes())


def test_the_model_agrees_with_onnxs_own_evaluator():
    feeds = demo.tokenize(demo.SENTENCES)
    (expected,) = ReferenceEvaluator(demo.MODEL.read_bytes()).run(None, feeds)
    np.testing.assert_allclose(ox.compile(demo.MODEL, "reference").run(feeds)[0], expected, atol=1e-5)


def test_the_demo_prints_the_digest_for_every_backend_and_instruction_set(capsys):
    assert demo.main() == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.endswith(DIGEST)]
    backends = ox.available_backends()
    assert {row.split()[0] for row in rows} == set(backends)
    assert tuple(row.split()[1] for row in rows if row.startswith("cpu ")) == backends["cpu"].isas


def test_the_demo_fails_when_digests_differ(monkeypatch, capsys):
    digests = iter(range(100))
    monkeypatch.setattr(ox, "digest", lambda array: next(digests))
    assert demo.main() == 1
    assert "differ" in capsys.readouterr().out
