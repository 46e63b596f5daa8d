"""On a real cluster: three processes on this machine, with as many instruction sets as it has."""

import itertools
import os
import signal
import sys
from collections import Counter
from unittest import mock

import cloudpickle
import numpy as np
import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster

import oxfuse as ox
from oxfuse.backends.cpu import CpuBackend
from oxfuse.distributed import map_batches

RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.standard_normal((120, 96), np.float32), RNG.standard_normal((96, 50), np.float32)
ISAS = list(itertools.islice(itertools.cycle(ox.available_backends()["cpu"].isas), 3))

# The workers cannot import this module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def cluster():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    workers = {
        number: {"cls": Nanny, "options": {"nthreads": 1, "env": {"OXFUSE_ISA": isa}, **local}}
        for number, isa in enumerate(ISAS)
    }
    with SpecCluster(workers, {"cls": Scheduler, "options": local}) as made, Client(made) as client:
        yield client


def spy(dask_worker, faulty=False):
    """Count a worker's compilations and runs. A faulty one flips a bit of each result."""
    mock.patch.stopall()
    counts = dask_worker.counts = Counter()
    real_compile, real_run = CpuBackend.compile, ox.Model.run

    def compile(*arguments, **options):
        counts["compiled"] += 1
        return real_compile(*arguments, **options)

    def run(*arguments):
        counts["runs"] += 1
        outputs = real_run(*arguments)
        outputs[0].view(np.uint32)[0, 0] ^= faulty
        return outputs

    mock.patch.object(CpuBackend, "compile", compile).start()
    mock.patch.object(ox.Model, "run", run).start()


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(len(ISAS))
    cluster.run(spy)
    yield cluster
    # A model leaves the workers when its results end.
    assert not any(
        cluster.run(lambda dask_worker: [x for x in dask_worker.plugins if "oxfuse" in x]).values()
    )


@pytest.fixture(scope="module")
def model():
    return ox.compile(ox.trace(lambda x: ox.nn.softmax(ox.tanh(x @ WEIGHTS)), ox.Spec(["n", 96], name="x")))


def batches(count):
    return [{"x": rows} for rows in np.array_split(ROWS, count)]


def joined(results):
    return ox.digest(np.concatenate([outputs[0] for outputs in results]))


@pytest.mark.parametrize("count", [1, 7, 40])
def test_the_digest_is_that_of_one_process_however_the_data_is_split(client, model, count):
    assert joined(map_batches(model, batches(count))) == ox.digest(model.run([ROWS])[0])


def test_each_worker_compiles_once_and_the_chosen_share_runs_twice(client, model):
    assert len(list(map_batches(model, batches(40), recheck=0.25))) == 40
    counts = client.run(lambda dask_worker: dask_worker.counts).values()
    assert [each["compiled"] for each in counts] == [1, 1, 1]
    assert 50 <= sum(each["runs"] for each in counts) < 80  # A recheck that Dask moves runs once more.


def test_a_recheck_names_a_faulty_worker(client, model):
    faulty = min(client.nthreads())
    client.run(spy, faulty=True, workers=[faulty])
    with pytest.raises(ox.errors.OutputsDiffer, match=r"batch \d+ has other bits") as found:
        list(map_batches(model, batches(30), recheck=1))
    assert faulty in found.value.workers and len(set(found.value.workers)) == 2


def test_a_bad_batch_raises_in_its_turn(client, model):
    results = map_batches(model, [[ROWS], [ROWS], [ROWS[:, :5]], [ROWS]], recheck=1)
    assert len(list(itertools.islice(results, 2))) == 2
    with pytest.raises(ox.errors.InputShape, match="in batch 2"):
        next(results)


def test_a_worker_can_report_that_it_is_out_of_memory(client):
    def fail():
        raise ox.errors.OutOfMemory("no room")

    with pytest.raises(ox.errors.OutOfMemory, match="no room"):
        client.submit(fail).result()


def test_an_endless_source_may_refill_one_array(client, model):
    def refilled(buffer):
        for buffer[0] in itertools.cycle(ROWS):
            yield [buffer]

    results = map_batches(model, refilled(np.empty((1, 96), np.float32)), recheck=0.5)
    assert joined(itertools.islice(results, 20)) == ox.digest(model.run([ROWS[:20]])[0])
    results.close()


def test_the_bar_counts_batches_on_stderr(client, model, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    for _ in map_batches(model, batches(3)):
        print("mine")
    printed = capsys.readouterr()
    assert printed.out == "mine\n" * 3 and "3/3" in printed.err


def test_killing_a_worker_midway_changes_nothing(client, model):
    victim = min(client.run(os.getpid).values())
    results = map_batches(model, batches(60), recheck=0.3)
    early = list(itertools.islice(results, 10))
    os.kill(victim, signal.SIGKILL)
    assert joined([*early, *results]) == ox.digest(model.run([ROWS])[0])
    assert victim not in client.run(os.getpid).values()


@pytest.mark.parametrize("share", [-0.1, 5, float("nan"), "all"])
def test_a_share_lies_between_0_and_1(model, share):
    with pytest.raises(ox.errors.InvalidAttribute, match="share from 0 to 1"):
        map_batches(model, [], recheck=share)
