import pytest

from oxfuse.testing import Target


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OXFUSE_CUDA_CACHE", str(tmp_path / "kernels"))


@pytest.fixture
def cuda():
    """The target, with nothing left to the reference backend."""
    target = Target("cuda", strict=True)
    if reason := target.unavailable_reason():
        pytest.skip(f"cuda is unavailable: {reason}")
    return target
