import multiprocessing
import os
import threading
from contextlib import contextmanager

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.numerics import functions
from oxfuse.onnx import storage

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_a_child(function):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(ox.digest(function())))
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@contextmanager
def meanwhile(work):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_child_works_though_it_was_forked_during_a_run(service, rows):
    call, expected = service(), ox.digest(service()(rows[-2]))
    call(rows[-1])
    with meanwhile(lambda: call(rows[-1])):
        assert in_a_child(lambda: call(rows[-2])) == expected


def test_a_child_compiles_though_it_was_forked_while_weights_were_read(layer, rows, tmp_path, monkeypatch):
    onnx.save(layer, path := tmp_path / "layer.onnx")
    expected = ox.digest(ox.compile(path).run(rows[:1])[0])
    reading, forked, parent, read = threading.Event(), threading.Event(), os.getpid(), storage._read_spans

    def held(*arguments):
        if os.getpid() == parent:
            reading.set()
            forked.wait()
        return read(*arguments)

    monkeypatch.setattr(storage, "_read_spans", held)
    with meanwhile(lambda: ox.compile(path)):
        try:
            reading.wait()
            assert in_a_child(lambda: ox.compile(path).run(rows[:1])[0]) == expected
        finally:
            forked.set()


def test_a_child_rounds_a_hard_case_though_it_was_forked_during_another():
    hard = np.arange(1, 200, dtype=np.float32)
    expected = ox.digest(functions._evaluate_precisely("erf", hard / 50))
    with meanwhile(lambda: functions._evaluate_precisely("erf", hard / 50)):
        assert in_a_child(lambda: functions._evaluate_precisely("erf", hard / 50)) == expected
