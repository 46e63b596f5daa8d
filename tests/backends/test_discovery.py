"""Finding backends through the entry points of real distributions."""

import re

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.discovery import find_backend
from oxfuse.backends.reference import ReferenceBackend
from oxfuse.errors import BackendError, PluginWarning
from oxfuse.ops.nn import relu
from oxfuse.testing.case import record

X = np.array([-1, 2], np.float32)
GRAPH = record(relu, [X])


def test_a_plugin_may_bring_several_backends(install_plugin):
    assert "first" not in ox.installed_backends()
    install_plugin("pair", "oxfuse_backends = offering(Idle('first'), Idle('second'))")
    assert {"reference", "first", "second"} <= ox.available_backends().keys()
    assert ox.compile(GRAPH, "second").run([X])[0].tolist() == [0, 2]


BROKEN = {
    "no module": (None, "No module named 'plugin_faulty'"),
    "syntax error": ("def (", "SyntaxError"),
    "failing import": ("raise OSError('libdriver.so is missing')", "libdriver.so is missing"),
    "exit on import": ("raise SystemExit(3)", "SystemExit: 3"),
    "unmarked hook": ("def oxfuse_backends(): return []", "oxfuse.hookimpl"),
    "misspelt hook": ("oxfuse_backend = offering()", "unknown hook 'oxfuse_backend'"),
    "hook with a parameter": ("oxfuse_backends = ox.hookimpl(lambda device: [])", "device"),
    "failing hook": ("oxfuse_backends = ox.hookimpl(lambda: 1 / 0)", "ZeroDivisionError"),
    "not a list": ("oxfuse_backends = ox.hookimpl(lambda: Idle('a'))", "not iterable"),
    "not a backend": ("oxfuse_backends = offering(Idle('a'), 5)", "5 is not a backend"),
    "nameless backend": ("oxfuse_backends = offering(Idle(None))", "name is a string"),
    "one name twice": ("oxfuse_backends = offering(Idle('a'), Idle('a'))", "already a backend `a`"),
    "a built-in name": ("oxfuse_backends = offering(Idle('reference'))", "already a backend `reference`"),
}


@pytest.mark.parametrize(("source", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_reported_once_and_the_others_work(install_plugin, source, cause, recwarn):
    before = ox.available_backends().keys()
    install_plugin("faulty", source)
    for name in ("earlier", "later"):
        install_plugin(name, f"oxfuse_backends = offering(Idle('{name}'))")

    assert ox.available_backends().keys() == {*before, "earlier", "later"}
    assert isinstance(ox.available_backends()["reference"], ReferenceBackend)
    reason = ox.installed_backends()["faulty"].unavailable_reason()
    assert reason.startswith("the plugin `faulty` (plugin_faulty) is broken")
    assert cause in reason
    with pytest.raises(BackendError, match=re.escape(reason)):
        ox.compile(GRAPH, "faulty")
    assert [(w.category, str(w.message)) for w in recwarn if "faulty" in str(w.message)] == [
        (PluginWarning, reason)
    ]


@pytest.mark.parametrize("name", ["reference", "working"])
def test_a_broken_plugin_hides_no_backend_of_its_name(install_plugin, name):
    install_plugin(name, "raise ImportError", module="faulty")
    install_plugin("zebra", "oxfuse_backends = offering(Idle('working'))")
    with pytest.warns(PluginWarning, match="faulty"):
        assert name in ox.available_backends()


def test_a_plugin_may_look_up_the_built_in_backends_as_it_loads(install_plugin):
    source = """
        on_import = ox.available_backends()["reference"]

        @ox.hookimpl
        def oxfuse_backends():
            return [Idle(f"{on_import.name}-{ox.available_backends()['reference'].name}")]
    """
    install_plugin("curious", source)
    assert "reference-reference" in ox.available_backends()


def test_an_unavailable_backend_says_why(install_plugin):
    install_plugin("remote", "oxfuse_backends = offering(Idle('remote', 'no device was found'))")
    assert "remote" not in ox.available_backends()
    assert ox.installed_backends()["remote"].unavailable_reason() == "no device was found"
    with pytest.raises(BackendError, match="`remote` is unavailable: no device was found"):
        ox.compile(GRAPH, "remote")


def test_a_backend_whose_probe_fails_is_unavailable(install_plugin):
    source = """
        class Probing(Idle):
            def unavailable_reason(self):
                raise OSError("the driver is too old")

        oxfuse_backends = offering(Probing("probing"))
    """
    install_plugin("probing", source)
    assert "probing" not in ox.available_backends()
    with pytest.raises(BackendError, match="unavailable: OSError: the driver is too old"):
        ox.compile(GRAPH, "probing")


def test_an_unknown_name_lists_the_installed_backends():
    with pytest.raises(BackendError, match=r"no backend `tpu`; installed are .*reference"):
        ox.compile(GRAPH, "tpu")


def test_an_instance_must_be_a_backend():
    with pytest.raises(BackendError, match="is not a backend: it has no `name`"):
        ox.compile(GRAPH, object())


def test_a_caller_cannot_change_the_list_of_backends():
    ox.installed_backends().clear()
    assert "reference" in ox.installed_backends()


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_a_built_in_backend_is_one_object_however_it_is_found(name):
    assert find_backend(name) is find_backend(name) is ox.installed_backends()[name]
