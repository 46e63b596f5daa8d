import shutil
import sys
from types import SimpleNamespace

import onnx
import pytest

import oxfuse as ox
from oxfuse.demo import MODEL


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for huggingface_hub, with the demo as onnx/m.onnx and onnx/w. Lists the requests."""
    requests = []
    for side in ("remote", "cache"):
        (tmp_path / side / "onnx").mkdir(parents=True)
    onnx.save(
        onnx.load(str(MODEL)), tmp_path / "remote/onnx/m.onnx", save_as_external_data=True, location="w"
    )

    def download(repository, name, revision, repo_type="model"):
        requests.append((repo_type, repository, revision, name))
        return shutil.copy(tmp_path / "remote" / name, tmp_path / "cache" / name)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    return requests


def test_a_hubs_model_comes_with_its_external_data(hub):
    assert str(ox.load("hf://owner/repo@v1/onnx/m.onnx")) == str(ox.load(MODEL))
    assert hub == [("model", "owner/repo", "v1", name) for name in ("onnx/m.onnx", "onnx/w")]


@pytest.mark.parametrize(
    ("prefix", "kind", "revision"),
    [
        ("owner/repo", "model", None),
        ("models/owner/repo", "model", None),
        ("datasets/owner/repo@refs/convert/parquet", "dataset", "refs/convert/parquet"),
        ("spaces/owner/repo@feature%2Fx", "space", "feature/x"),
        ("owner/repo@refs/pr/12", "model", "refs/pr/12"),
    ],
)
def test_an_address_has_the_hubs_own_syntax(hub, prefix, kind, revision):
    ox.load(f"hf://{prefix}/onnx/m.onnx")
    assert hub[0] == (kind, "owner/repo", revision, "onnx/m.onnx")


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("status", "words"),
    [(404, r"not exist \(HTTP 404"), (401, "token"), (403, "denied"), (503, "as sent"), (None, "as sent")],
)
def test_a_failed_download_names_its_real_cause(monkeypatch, status, words, wrapped):
    def download(*_, **__):
        cause = OSError("as sent")
        cause.response = status and SimpleNamespace(status_code=status)
        if wrapped:  # As the library's LocalEntryNotFoundError is.
            raise FileNotFoundError("Please check your connection") from cause
        raise cause

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    with pytest.raises(ox.errors.FileError, match=words) as caught:
        ox.load("hf://owner/repo/m.onnx")
    assert "connection" not in str(caught.value)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("hf://owner/repo", "expected hf://"),
        ("hf://datasets/owner/repo", "expected hf://"),
        ("hf://buckets/owner/name/m.onnx", "a bucket"),
        ("hf://owner/repo/../m", "outside"),
        ("hf://owner/repo/m", "No such"),
    ],
)
def test_a_bad_address_is_a_file_error(hub, address, words):
    with pytest.raises(ox.errors.FileError, match=words):
        ox.load(address)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ox.errors.FileError, match=r"oxfuse\[hf\]"):
        ox.load("hf://owner/repo/m.onnx")
