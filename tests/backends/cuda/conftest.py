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


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a function of the driver."""
    driver = pytest.importorskip("cuda.bindings.driver")

    def count(name):
        made, real = [], getattr(driver, name)
        monkeypatch.setattr(driver, name, lambda *arguments: made.append(arguments) or real(*arguments))
        return made

    return count
