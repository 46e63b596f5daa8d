import functools
import gc
import multiprocessing
import signal
import weakref

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.cpu.cores import usable_cores

RNG = np.random.default_rng(0)


@pytest.fixture
def product(chain):
    return chain(["n", 96], ("MatMul", {"b": RNG.standard_normal((96, 200), np.float32)}), ("Softmax", {}))


def test_an_unknown_instruction_set_is_refused_by_its_source(product, monkeypatch):
    with pytest.raises(ox.errors.BackendError, match=r"isa is `mmx`.*portable"):
        ox.compile(product, isa="mmx")
    monkeypatch.setenv("OXFUSE_ISA", "vliw")
    with pytest.raises(ox.errors.BackendError, match="OXFUSE_ISA is `vliw`"):
        ox.compile(product)
    assert ox.compile(product, isa="portable").backend == "cpu"


def test_an_unknown_option_is_refused(product):
    with pytest.raises(ox.errors.BackendError, match="no option `fast`"):
        ox.compile(product, fast=True)


def test_packed_weights_let_the_original_go(chain):
    graph = chain([4, 96], ("MatMul", {"b": np.ones((96, 8), np.float32)}))
    original = weakref.ref(graph.constants[0].data)
    model = ox.compile(graph, picklable=False)
    del graph
    gc.collect()
    assert original() is None
    assert (model.run([np.ones((4, 96), np.float32)])[0] == 96).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_threads_of_its_own(product):
    model, x = ox.compile(product, threads=3), RNG.standard_normal((300, 96), np.float32)
    expected = ox.digest(model.run([x])[0])
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(ox.digest(model.run([x])[0])))
    child.start()
    assert answers.get(timeout=60) == expected
    child.join()


@pytest.mark.parametrize(("queries", "keys"), [(1, 0), (1, 70), (13, 64), (61, 5), (40, 600), (14, 16500)])
def test_attention_of_any_length_has_the_bits_of_its_parts(on_each_isa, parse, queries, keys):
    graph = parse("""(float[2,q,7] a, float[2,7,k] b, float[2,k,70] c, float[q,1] d) => (y) {
        p = MatMul(a, b)  s = Mul(p, d)  w = Softmax(s)  o = MatMul(w, c)  y = Add(o, d) }""")
    shapes = [(2, queries, 7), (2, 7, keys), (2, keys, 70), (queries, 1)]
    on_each_isa(graph, [RNG.standard_normal(shape, np.float32) for shape in shapes])


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"sys/fs/cgroup/cpu.max": "max 100000\n"}, 8),
        ({"sys/fs/cgroup/cpu.max": "150000 100000\n"}, 2),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "300000 100000\n"}, 3),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000\n"}, 8),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "500\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000\n"}, 1),
    ],
)
def test_the_default_thread_count_respects_a_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_a_long_row_that_threads_share_keeps_its_bits(name, dtype):
    graph = ox.trace(lambda x: getattr(ox, name)(x, axis=(1, 2)), ox.Spec([2, "n", 2048], dtype))
    model, reference = ox.compile(graph, threads=3), ox.compile(graph, "reference")
    assert len(model.plan[0].steps) > 2
    for count in (0, 1, 8, 9, 300):
        x = (RNG.standard_normal((2, count, 2048)) * 10.0 ** RNG.integers(-6, 6, 2048)).astype(dtype)
        assert ox.digest(model.run([x])[0]) == ox.digest(reference.run([x])[0])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_signal_stops_a_long_run_and_the_model_still_works(threads):
    graph = ox.trace(lambda x: functools.reduce(ox.matmul, [x] * 1000), ox.Spec(["n", "n"]))
    model = ox.compile(graph, threads=threads)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            model.run([np.eye(4096, dtype=np.float32)])  # Many minutes, if left alone.
    finally:
        signal.signal(signal.SIGALRM, before)
    assert model.run([-np.eye(2, dtype=np.float32)])[0].tolist() == [[1, 0], [0, 1]]


def test_a_few_picks_from_large_tables():
    x = np.arange(2 << 21, dtype=np.float32).reshape(2, -1)
    indices = np.random.default_rng(0).integers(-x.shape[1], x.shape[1], 700)
    graph = ox.trace(lambda x, i: ox.take(x, i, axis=1), ox.Spec(x.shape), ox.Spec(["n"], "int64"))
    for count in (1, 700):
        (y,) = ox.compile(graph, threads=3).run([x, indices[:count]])
        assert np.array_equal(y, x[:, indices[:count]])
