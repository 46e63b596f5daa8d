"""Loops, branches, sequences and recurrent layers on one thread, beside ONNX Runtime.

python benchmarks/control_flow.py [WORD ...]    # only the cases whose names have one of the words
"""

import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx.parser
from runtimes import onnxruntime
from timing import in_turn, speedup

import oxfuse as ox

CONSTANTS = """<bool yes = {1}, int64 nought = {0}, int64 unit = {1}, int64[1] zero = {0}, int64[1] one = {1},
    int64[1] end = {9223372036854775807}, float half = {0.5}>"""
rng = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    interface: str
    nodes: str
    feeds: dict
    weights: dict | None = None

    def source(self) -> bytes:
        text = (
            f'<ir_version: 10, opset_import: ["" : 20]> case {self.interface} {CONSTANTS} {{ {self.nodes} }}'
        )
        model = onnx.parser.parse_model(text)
        for name, weight in (self.weights or {}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
        return model.SerializeToString()


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)


def loop(name: str, count: int, x: np.ndarray, body: str, rows: str = "") -> Case:
    """A loop from `x`, whose body takes `a` to `b` and may stop by `go`."""
    kind = f"float[{', '.join('?' * x.ndim)}]"
    stacked = f", {rows} ys" if rows else ""
    return Case(
        f"{name}, {count} steps",
        f"(int64 n, float[{', '.join(['k', *map(str, x.shape[1:])])}] x) => ({kind} y{stacked})",
        f"""y{", ys" if rows else ""} = Loop(n, yes, x) <body = g (int64 i, bool c, {kind} a)
            => (bool go, {kind} b{", float[?] row" if rows else ""}) {{
            {"" if "go =" in body else "go = Identity(c)"} {body} }}>""",
        {"n": np.array(count), "x": x},
    )


def loops(n: int) -> Iterator[Case]:
    yield loop("growing Concat", n, normal(1, 16), "t = Tanh(x)  b = Concat<axis = 0>(a, t)")
    yield loop("shrinking Slice", n, normal(n + 1, 16), "t = Slice(a, one, end)  b = Mul(t, half)")
    yield loop(
        "Slice at the counter",
        n,
        normal(n, 16),
        "j = Unsqueeze(i, zero)  t = Slice(x, j, end)  b = Mul(t, half)",
    )
    test = "s = ReduceSum<keepdims = 0>(b)  d = IsNaN(s)  go = Not(d)"
    yield loop("while", n, normal(16), f"t = Mul(a, half)  b = Add(t, x)  {test}")
    yield loop(
        "while, growing and stacking",
        n,
        normal(4),
        f"b = Concat<axis = 0>(a, x)  {test}  row = Mul(x, s)",
        "float[?, ?]",
    )
    yield loop(
        "If in a Loop",
        n,
        normal(16),
        """p = BitwiseAnd(i, unit)  odd = Cast<to = 9>(p)
        b = If(odd) <then_branch = t () => (float[?] u) { u = Mul(a, half) },
                     else_branch = e () => (float[?] v) { v = Add(a, x) }>""",
    )
    yield loop(
        "Loop in a Loop",
        n // 10,
        normal(16),
        """b = Loop(i, yes, a) <body = h (int64 j, bool d, float[?] u) => (bool on, float[?] v) {
            on = Identity(d)  t = Mul(u, half)  v = Add(t, x) }>""",
    )
    yield loop(
        "updating a row",
        n,
        normal(n, 256),
        """j = Unsqueeze(i, zero)  at = Unsqueeze(j, zero)  r = Gather(a, j)  t = Mul(r, half)
        b = ScatterND(a, at, t)""",
    )
    yield Case(
        f"Scan, {n} steps",
        "(float[64] s, float[t, 64] x) => (float[64] last, float[t, 64] y)",
        """last, y = Scan(s, x) <num_scan_inputs = 1, body = g (float[64] a, float[64] e)
            => (float[64] b, float[64] r) { b = Add(a, e)  r = Relu(b) }>""",
        {"s": normal(64), "x": normal(n, 64)},
    )


def sequences(n: int) -> Iterator[Case]:
    def appending(name: str, before: str, item: str, after: str = "") -> Case:
        return Case(
            f"{name}, {n} steps",
            "(int64 n, float[t, 64] x, float[64] h, seq(float[?]) s) => (float[?, ?] y)",
            f"""{before}  e = SequenceEmpty()
            z, made = Loop(n, yes, h, e) <body = g (int64 i, bool c, float[64] a, seq(float[?]) u)
                => (bool go, float[64] b, seq(float[?]) v) {{
                go = Identity(c)  {item}  t = Add(a, r)  b = Tanh(t)  v = SequenceInsert(u, b) }}>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(made)""",
            {
                "n": np.array(n),
                "x": normal(n, 64),
                "h": normal(64),
                "s": items if "At(s" in item else items[:1],
            },
        )

    items = list(normal(n, 64))
    yield appending("appending to a sequence", "", "r = Gather(x, i)")
    yield appending("sequence from a split", "p = SplitToSequence<keepdims = 0>(x)", "r = SequenceAt(p, i)")
    yield appending("sequence that is fed", "", "r = SequenceAt(s, i)")
    yield Case(
        f"SequenceMap, {n} items",
        "(seq(float[?]) s, float[64] h) => (seq(float[?]) y)",
        "y = SequenceMap(s, h) <body = g (float[?] a, float[64] e) => (float[?] b) { b = Add(a, e) }>",
        {"s": items, "h": normal(64)},
    )
    yield Case(
        f"sequence split and joined, {n} items",
        "(float[t, 64] x) => (float[?, ?] y)",
        "p = SplitToSequence(x)  q = SequenceErase(p, nought)  y = ConcatFromSequence<axis = 0>(q)",
        {"x": normal(n, 64)},
    )


def branch(size: int) -> Case:
    return Case(
        f"If, {size} elements",
        "(float[n] x) => (float[n] y)",
        """s = ReduceMax<keepdims = 0>(x)  c = Less(s, half)
        y = If(c) <then_branch = t () => (float[n] u) { u = Mul(x, half) },
                   else_branch = e () => (float[n] v) { v = Neg(x) }>""",
        {"x": normal(size)},
    )


def decoder(tokens: int, width: int) -> Case:
    return Case(
        f"greedy decoder of width {width}, {tokens} tokens",
        f"(int64 n, int64[1] first, float[p, {width}] past) => (int64[?, 1] tokens)",
        f"""last, keys, values, tokens = Loop(n, yes, first, past, past) <body = g (int64 i, bool c,
            int64[1] token, float[?, {width}] ks, float[?, {width}] vs) => (bool go, int64[1] next,
            float[?, {width}] ks2, float[?, {width}] vs2, int64[1] emitted) {{
            x = Gather(table, token)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
            ks2 = Concat<axis = 0>(ks, k)  vs2 = Concat<axis = 0>(vs, v)
            kt = Transpose(ks2)  s = MatMul(q, kt)  w = Softmax(s)  o = MatMul(w, vs2)  r = Add(o, x)
            logits = MatMul(r, head)  next = ArgMax<axis = 1, keepdims = 0>(logits)  emitted = Identity(next)
            more = GreaterOrEqual(next, zero)  go = Squeeze(more, zero) }}>""",
        {"n": np.array(tokens), "first": np.array([1]), "past": normal(1, width)},
        {"table": normal(1000, width), "head": normal(width, 1000)}
        | {name: normal(width, width) for name in ("wq", "wk", "wv")},
    )


def recurrent(op: str, batch: int, hidden: int, both: bool, steps: int = 64) -> Case:
    """Two layers. Those that go both ways also have lengths."""
    ways, rows = 1 + both, {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    settings = f'hidden_size = {hidden}, direction = "{"bidirectional" if both else "forward"}"'
    settings += ", linear_before_reset = 1" if op == "GRU" else ""
    nodes, weights = "", {"flat": np.array([0, 0, -1])}
    for i, width in enumerate([hidden, ways * hidden]):
        weights |= {f"w{i}": normal(ways, rows, width), f"r{i}": normal(ways, rows, hidden)}
        weights[f"b{i}"] = normal(ways, 2 * rows)
        nodes += f"""y{i} = {op}<{settings}>(x{i}, w{i}, r{i}, b{i}{", lengths" if both else ""})
            t{i} = Transpose<perm = [0, 2, 1, 3]>(y{i})  x{i + 1} = Reshape(t{i}, flat) """
    lengths = np.linspace(steps, steps * 3 // 4, batch).astype(np.int32)
    return Case(
        f"{op} of {hidden}, batch {batch}{', both ways with lengths' if both else ''}",
        f"(float[t, n, {hidden}] x0, int32[n] lengths) => (float[t, n, ?] x2)",
        nodes,
        {"x0": normal(steps, batch, hidden), "lengths": lengths},
        weights,
    )


def nested(depth: int) -> Case:
    nodes = f"y{depth} = Concat<axis = 0>(x{depth}, x0)"
    for i in reversed(range(depth)):
        nodes = f"""s{i} = Slice(x{i}, zero, one)  t{i} = Reshape(s{i}, one)
            y{i} = Loop(n, yes, t{i}) <body = g (int64 i{i}, bool c{i}, float[?] x{i + 1})
            => (bool go{i}, float[?] z{i}) {{
            go{i} = Identity(c{i})  {nodes}  z{i} = Concat<axis = 0>(x{i + 1}, y{i + 1}) }}>"""
    feeds = {"n": np.array(1), "x0": normal(1)}
    return Case(f"{depth} nested Loops", "(int64 n, float[1] x0) => (float[?] y0)", nodes, feeds)


def cases() -> Iterator[Case]:
    for n in 200, 2000:
        yield from loops(n)
        yield from sequences(n)
    yield from (branch(1000), branch(1_000_000), decoder(64, 64), decoder(256, 256))
    for op in "RNN", "GRU", "LSTM":
        for batch, hidden in (1, 64), (1, 256), (32, 64), (32, 256):
            yield from (recurrent(op, batch, hidden, both) for both in (False, True))
    yield from map(nested, (4, 8, 16))


def main() -> None:
    for case in cases():
        if sys.argv[1:] and not any(word in case.name for word in sys.argv[1:]):
            continue
        source, start = case.source(), time.perf_counter()
        run = partial(ox.compile(source, threads=1).run, case.feeds)
        loading = time.perf_counter() - start
        peer = partial(onnxruntime(source, 1), case.feeds)
        for ours, theirs in zip(run(), peer(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
        times = in_turn({"ours": run, "theirs": peer}, rounds=3)
        print(
            f"{case.name:52} {statistics.median(times['ours']) * 1e3:9.3f} ms "
            f"{speedup(*times.values()):7.2f}× ONNX Runtime, loads in {loading * 1e3:.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
