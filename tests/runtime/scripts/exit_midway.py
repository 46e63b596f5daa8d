"""Ends while daemon threads run, bind and compile."""

import threading

import numpy as np

import oxfuse as ox

graph = ox.trace(lambda x: ox.tanh(x @ x) @ x, ox.Spec(["n", "n"]))
model, busy = ox.compile(graph, threads=3), threading.Semaphore(0)


def repeat(work):
    while True:
        work()
        busy.release()


for work in (
    lambda: model.run([np.ones((8, 8), "f")]),
    lambda: model.run([np.ones((300, 300), "f")]),
    lambda: model.run([np.ones((3000, 3000), "f")]),
    lambda: ox.compile(graph),
):
    threading.Thread(target=repeat, args=[work], daemon=True).start()
for _ in range(100):
    busy.acquire()
print("served")
