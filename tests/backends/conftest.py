import sys
import textwrap

import pytest

# Every plugin starts with a backend that supports nothing, and a way to offer backends.
PREAMBLE = """
import oxfuse as ox

class Idle(ox.Backend):
    def __init__(self, name, reason=None, isas=()):
        self.name, self.reason, self.isas = name, reason, isas

    def unavailable_reason(self):
        return self.reason

    def supports(self, node):
        return False

    def compile(self, graph, **options):
        raise NotImplementedError

def offering(*backends):
    return ox.hookimpl(lambda: backends)
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Installs a distribution with one module and one entry point, and returns the folder that holds it."""
    modules = []

    def install(name, source, module=None):
        site = tmp_path / f"site{len(modules)}"
        modules.append(module or f"plugin_{name}")
        metadata = site / f"{modules[-1]}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {modules[-1]}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[oxfuse]\n{name} = {modules[-1]}\n")
        if source is not None:
            (site / f"{modules[-1]}.py").write_text(PREAMBLE + textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        return site

    yield install
    for module in modules:
        sys.modules.pop(module, None)
