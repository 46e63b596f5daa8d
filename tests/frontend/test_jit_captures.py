"""A jitted function follows whatever it reads besides its arguments."""

import array
import collections
import contextvars
import cProfile
import dataclasses
import functools
import gc
import itertools
import logging
import mmap
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.reference import ReferenceBackend
from oxfuse.frontend import snapshots, write_watch

X = np.float32([1, 2, 3])

# Each program defines `f`, and the statement beside it changes what `f` gives.
CHANGES = {
    "global": ("k = 2\ndef f(x): return x * k", "k = 2.5"),
    "sign of a zero": ("k = 0.0\ndef f(x): return x * k", "k = -0.0"),
    "global of a helper": ("k = 2\ndef g(x): return x * k\ndef f(x): return g(x)", "k = 3"),
    "global of a comprehension": ("k = 2\ndef f(x): return sum([x * k for _ in 'ab'])", "k = 3"),
    "global by name": ("k = 2\ndef f(x): return x * globals()['k']", "k = 3"),
    "shadowed builtin": ("def f(x): return abs(x)", "abs = ox.negative"),
    "helper": ("g = ox.exp\ndef f(x): return g(x)", "g = ox.sin"),
    "jitted helper": ("g = ox.jit(lambda x, w=w: x * w)\ndef f(x): return g(x)", "w[0] = 9"),
    "gradient": ("f = ox.grad(lambda x, w=w: (x * w).sum())", "w[0] = 9"),
    "closure": ("f = (lambda k: lambda x: x * k)(2)", "f.__closure__[0].cell_contents = 3"),
    "closure of a helper": ("g = (lambda v: lambda x: x * v)(w)\ndef f(x): return g(x)", "w += 1"),
    "default": ("def f(x, v=w): return x * v", "w[1] = 0"),
    "keyword default": ("def f(x, *, k=2): return x * k", "f.__kwdefaults__['k'] = 3"),
    "partial": ("f = functools.partial(lambda v, x: x * v, w)", "w[2] = 0"),
    "partial's keyword": ("f = functools.partial(lambda x, k: x * k, k=2)", "f.keywords['k'] = 3"),
    "attribute": ("f = net.forward", "net.w = net.w * 10"),
    "callable object": ("f = net", "net.w = net.w * 10"),
    "property": ("def f(x): return x * net.doubled", "net.w = net.w * 10"),
    "nested attribute": ("net.inner = Net(w)\ndef f(x): return net.inner(x)", "net.inner.w = w * 2"),
    "class attribute": ("f = net", "Net.gain = 5"),
    "shadowed class attribute": ("f = net", "net.gain = 5"),
    "method": ("f = net", "Net.forward = lambda self, x: -x"),
    "class": ("f = net", "net.__class__ = type('Loud', (Net,), {'gain': 9})"),
    "absent attribute": ("def f(x): return x + getattr(net, 'bias', 0)", "net.bias = 1"),
    "computed attribute": ("net.k1 = 1\ndef f(x): return x * getattr(net, f'k{1}')", "net.k1 = 2"),
    "function attribute": ("def f(x): return x * f.k\nf.k = 2", "f.k = 3"),
    "slot": ("p = Pair(1, 2)\ndef f(x): return x * p.a", "p.a = 3"),
    "astuple": ("p = Pair(1, 2)\ndef f(x): return x * sum(dataclasses.astuple(p))", "p.a = 3"),
    "match": ("p = Pair(1, 2)\ndef f(x):\n match p:\n  case Pair(k, _): return x * k", "p.a = 3"),
    "namespace": ("c = types.SimpleNamespace(k=2)\ndef f(x): return x * c.k", "c.k = 3"),
    "module": ("def f(x): return x * settings.k", "settings.k = 3"),
    "import": ("def f(x):\n from jit_settings import k\n return x * k", "settings.k = 3"),
    "list item": ("v = [w, w]\ndef f(x): return x * v[1]", "v[1] = -w"),
    "list length": ("v = [net]\ndef f(x): return sum(n(x) for n in v)", "v.append(net)"),
    "dict item": ("v = {'a': [{'b': 2}]}\ndef f(x): return x * v['a'][0]['b']", "v['a'][0]['b'] = 3"),
    "dict key": ("v = {'a': 2}\ndef f(x): return x * v.get('a', 1)", "v['b'] = v.pop('a')"),
    "UserDict": ("v = collections.UserDict(a=2)\ndef f(x): return x * v['a']", "v['a'] = 3"),
    "set": ("v = set()\ndef f(x): return -x if 'a' in v else x", "v.add('a')"),
    "bound builtin": ("v = {'a': 2}\nget = v.get\ndef f(x): return x * get('a')", "v['a'] = 3"),
    "weak reference": ("r = weakref.ref(net)\ndef f(x): return r()(x)", "net.gain = 2"),
    "context variable": ("v = contextvars.ContextVar('v')\ndef f(x): return x * v.get(1)", "v.set(2)"),
    "proxy": ("r = weakref.proxy(net)\ndef f(x): return r.forward(x)", "net.gain = 2"),
    "thread-local": ("v = threading.local()\nv.k = 2\ndef f(x): return x * v.k", "v.k = 3"),
    "environment": ("def f(x): return x * int(os.getenv('JIT_GAIN'))", "os.environ['JIT_GAIN'] = '3'"),
    "cached object": ("g = functools.cache(lambda: Net(w))\ng()\ndef f(x): return g()(x)", "g().gain = 2"),
    "method named append": ("Net.append = Net.forward\ndef f(x): return net.append(x)", "w[0] = 7"),
    "only its shape": ("def f(x): return x * w.shape[0]", "w = np.ones(5)"),
    "cycle": ("net.me = [net]\ndef f(x): return net.me[0](x)", "net.gain = 2"),
    "write": ("f = net", "w[0] = 7"),
    "write through an older view": ("v = w[::-1]\nf = net", "v[0] = 7"),
    "write to a view's base": ("v = w[:1]\ndef f(x): return x * v", "w[0] = 7"),
    "write before NumPy's work": ("def f(x): return x * float(w.sum())", "w[0] = 7"),
    "shape": ("f = net", "w.resize((3, 1), refcheck=False)"),
    "array of objects": ("v = np.array([net, None])\ndef f(x): return v[0](x)", "w[0] = 7"),
    "buffer": ("v = array.array('f', [2])\ndef f(x): return x * v[0]", "v[0] = 3"),
    "mask": ("v = np.ma.array(w, mask=[0, 0, 1])\ndef f(x): return x * v.filled(0)", "v[0] = np.ma.masked"),
    "dates": ("v = np.zeros(1, 'M8[D]')\ndef f(x): return x * int(v.view('i8')[0])", "v[0] = 3"),
    "narrow floats": ("v = w.astype(ox.bfloat16)\ndef f(x): return x * v", "v[0] = 3"),
    "lazy tensor": ("t = ox.tensor(w)\ndef f(x): return x * t", "t = t + 1"),
}

PRELUDE = """
class Net:
    gain = 1
    def __init__(self, w): self.w = w
    def __call__(self, x): return self.forward(x)
    def forward(self, x): return x * self.w * self.gain
    doubled = property(lambda self: self.w * 2)
Pair = dataclasses.make_dataclass("Pair", "ab", slots=True)
w = np.float32([4, 5, 6])
net = Net(w)
"""


@pytest.mark.parametrize("specs", [(), (ox.Spec([3]),)], ids=["by types", "by specs"])
@pytest.mark.parametrize(("program", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_gives_the_new_result(program, change, specs, monkeypatch):
    settings = types.ModuleType("jit_settings")
    settings.k = 2
    monkeypatch.setitem(sys.modules, "jit_settings", settings)
    monkeypatch.setenv("JIT_GAIN", "2")
    modules = array, collections, contextvars, dataclasses, functools, os, threading, types, weakref
    scope = {"__name__": "program", "np": np, "ox": ox, "settings": settings}
    scope |= {module.__name__: module for module in modules}
    exec(PRELUDE + program, scope)
    fast = ox.jit(scope["f"], *specs, backend="reference")
    before = ox.digest(fast(X))
    assert ox.digest(fast(X)) == before
    exec(change, scope)
    assert ox.digest(fast(X)) == ox.digest(fast(X)) == ox.digest(scope["f"](X)) != before
    assert fast.cache_info().misses == 2


class Scorer:
    def __init__(self, w):
        self.w, self.scale, self.steps, self.log, self.traces = w, 0.5, 0, [], 0

    @ox.jit
    def score(self, x):
        self.log.append(x.shape)
        self.traces += 1
        return x @ self.w * self.scale


def test_a_row_scores_the_same_alone_and_in_a_batch_after_a_change():
    net, rows = Scorer(X * 2), np.ones((2, 3), np.float32)
    assert net.score(rows[:1]).tolist() == [6]
    net.w = net.w * 10
    assert (net.score(rows).tolist(), net.score(rows[:1]).tolist()) == ([60, 60], [60])


def test_what_it_does_not_read_and_what_keeps_its_value_compile_nothing():
    net = Scorer(X.copy())
    for _ in range(3):
        net.steps += 1
        net.scale = float("0.5")
        net.w[:] = X
        assert net.score(X) == net.score(X[None]) == 7
    assert (net.traces, net.log) == (2, [(3,), (1, 3)])


def test_logging_and_the_garbage_collector_are_no_part_of_the_function(caplog):
    state = types.SimpleNamespace(collections=0, steps=0, k=2)

    def count(*_):
        state.collections = state.collections + 1

    @ox.jit
    def function(x):
        logging.getLogger("net").warning("tracing")
        gc.collect(0)
        return x * state.k

    gc.callbacks.append(count)
    try:
        for state.steps in range(3):
            assert function(X)[0] == 2
            gc.collect(0)
    finally:
        gc.callbacks.remove(count)
    assert caplog.messages == ["tracing"]


def test_old_weights_are_let_go():
    net = Scorer(X.copy())
    net.score(X), net.score(X[None])
    old, net.w = weakref.ref(net.w), X * 2
    net.score(X)
    gc.collect()
    assert old() is None


def test_a_profiler_keeps_running_and_hides_no_change():
    net = Scorer(X)
    with cProfile.Profile():
        hooks = sys.getprofile(), sys.gettrace()
        net.score(X)
        assert (sys.getprofile(), sys.gettrace()) == hooks
    net.scale = 1
    assert net.score(X) == 14


@pytest.fixture(params=["watched", "compared"])
def large(request, monkeypatch):
    if request.param == "compared":
        monkeypatch.setattr(write_watch, "_open_files", lambda: None)
    return np.zeros((256, 256), np.float32)


@pytest.mark.parametrize("place", [(0, 0), (100, 7), (255, 255)])
def test_one_element_of_a_large_array_is_seen_by_every_function_that_reads_it(large, place):
    transposed, strided, raw = large.T, large[::-1, ::-1], memoryview(large)
    functions = [ox.jit(lambda x, w=w: (x @ w).sum()) for w in (large, transposed, strided)]
    x = np.ones(256, np.float32)
    assert [f(x) for f in functions] == [0] * 3
    raw[place] = 1
    assert [f(x) for f in functions] == [1] * 3
    np.add.at(transposed, place, 1)
    assert [f(x) for f in functions] == [2] * 3
    large[place] = large[place]
    assert [(f(x), f.cache_info().misses) for f in functions] == [(2, 3)] * 3


def test_a_file_read_into_a_captured_array_is_seen(large, tmp_path):
    total = ox.jit(lambda x: x + ox.sum(large))
    assert total(0.0) == 0
    np.ones(256, np.float32).tofile(tmp_path / "row")
    with (tmp_path / "row").open("rb", buffering=0) as file:
        file.readinto(large[100])
    assert total(0.0) == 256


def test_a_write_through_another_mapping_of_a_file_is_seen(tmp_path):
    first = np.memmap(tmp_path / "w", np.float32, "w+", shape=1 << 16)
    second = np.memmap(tmp_path / "w", np.float32, "r+")
    total = ox.jit(lambda x: x + ox.sum(first))
    assert total(0.0) == total(0.0) == 0
    second[30000] = 1
    assert total(0.0) == 1


def test_a_change_to_a_file_that_is_mapped_read_only_is_seen(tmp_path):
    X.tofile(tmp_path / "w")
    os.utime(tmp_path / "w", (0, 0))
    w = np.asarray(np.memmap(tmp_path / "w", np.float32, "r"))[1:]
    total = ox.jit(lambda x: x + ox.sum(w))
    assert total(0.0) == total(0.0) == 5
    with (tmp_path / "w").open("r+b") as file:
        file.write((X * 2).tobytes())
    assert (total(0.0), total.cache_info().misses) == (10, 2)


def test_a_parameter_that_must_be_detached_is_seen():
    hidden = X.copy()

    class Parameter:
        """Like PyTorch's, with memory that no attribute leads to."""

        requires_grad = True
        detach = staticmethod(itertools.repeat(hidden).__next__)

        def __array__(self, *_, **__):
            raise RuntimeError("detach it first")

    w = Parameter()
    scale = ox.jit(lambda x: x * w.detach())
    assert scale(X)[0] == 1
    hidden[0] = 7
    assert scale(X)[0] == 7


def test_a_watch_outlives_another_of_the_same_memory(large):
    whole, part = snapshots.snapshot_of(large), snapshots.snapshot_of(large[50:150])
    del part
    assert whole.is_current()
    large[100, 0] = 1
    assert not whole.is_current()


@pytest.mark.parametrize("view", [lambda w: w, np.transpose], ids=["as it is", "transposed"])
def test_every_compilation_gets_the_same_storage_for_a_weight(view):
    seen = []

    class Noting(ReferenceBackend):
        def compile(self, graph, **options):
            compiled = super().compile(graph, **options)
            seen.extend(weakref.ref(value.weight.storage.read()) for value in graph.constants)
            return compiled

    w = np.arange(256 * 256, dtype=np.float32).reshape(256, 256)
    product = ox.jit(lambda x: x @ view(w), backend=Noting())
    for rows in range(1, 31):
        product(np.ones((rows, 256), np.float32))
    assert len(seen) == 30
    assert len({id(each()) for each in seen}) == 1
    np.testing.assert_array_equal(seen[0](), view(w))
    product.cache_clear()
    gc.collect()
    assert seen[0]() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_sees_its_own_writes(large):
    snapshot = snapshots.snapshot_of(large)
    if not (child := os.fork()):
        same = snapshot.is_current()
        large[100, 0] = 1
        os._exit(0 if same and not snapshot.is_current() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert snapshot.is_current()


def test_an_untouched_array_is_not_read_again(monkeypatch):
    if write_watch._open_files() is None:
        pytest.skip("the kernel cannot watch writes")
    w = np.ones((mmap.PAGESIZE // 16, 256), np.float32)
    product = ox.jit(lambda x: x @ w.T)
    product(w[0])
    monkeypatch.delattr(snapshots.Snapshot, "_compare_and_watch")
    assert product(w[0])[0] == product(w[:2])[0, 0] == 256


def test_an_array_that_numpy_cannot_read_is_never_stale():
    hidden = np.ones(1, np.float32)

    class OnADevice:
        to_host = staticmethod(itertools.repeat(hidden).__next__)

        def __array__(self, *_, **__):
            raise TypeError("copy it to the host first")

    w = OnADevice()
    scale = ox.jit(lambda x: x * w.to_host())
    assert scale(X)[0] == 1
    hidden[0] = 7
    assert scale(X)[0] == 7


def test_no_watch_is_trusted_while_a_gpu_is_open(tmp_path, monkeypatch):
    device, array = tmp_path / "gpu0", np.ones(1 << 18, np.uint8)
    span = array.ctypes.data, array.ctypes.data + array.nbytes
    monkeypatch.setattr(write_watch, "_GPU_DEVICES", [bytes(device)])
    if write_watch.watch_writes(*span) is None:
        pytest.skip("this system cannot watch writes")
    mapped = np.memmap(device, mode="w+", shape=1)
    assert write_watch.watch_writes(*span) is None
    del mapped
    assert write_watch.watch_writes(*span) is not None
