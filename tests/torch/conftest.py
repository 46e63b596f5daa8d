"""Without PyTorch these tests are skipped, unless pytest is given `--require-torch`."""

from importlib.util import find_spec

import pytest


class WithoutTorch(pytest.Module):
    def collect(self):
        (pytest.fail if self.config.getoption("require_torch") else pytest.skip)("PyTorch is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    return None if find_spec("torch") else WithoutTorch.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def seeded():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
