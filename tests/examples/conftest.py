import importlib
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def example():
    """Imports a script such as `training/train_digits`, which finds its neighbours as it does when run."""

    def load(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend((EXAMPLES / name).parent)
            return importlib.import_module(Path(name).name)

    return load
