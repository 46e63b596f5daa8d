"""Writes the float64 functions of oxfuse/ops/float64 (rule 7) as C for one number, a line for each node."""

import textwrap
from pathlib import Path

from oxfuse.backends.cpu.small_functions import definitions
from oxfuse.graph.model import Node, Value

HEADER = Path(__file__).parent.parent / "oxfuse/_kernels/simd/functions/float64.h"

_TYPES = {"float64": "double", "int64": "int64_t", "bool": "int"}
_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "equal": "==",
    "less": "<",
    "bitwise_and": "&",
    "bitwise_xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
}
_BUILTINS = {"abs": "fabs", "floor": "floor", "fma": "fma", "round": "rint", "sqrt": "sqrt"}
_FORMS = {
    **{op: f"{{}} {symbol} {{}}" for op, symbol in _OPERATORS.items()},
    "take": "{}[{}]",
}


def _literal(number: float) -> str:
    text = number.hex() if isinstance(number, float) else f"INT64_C({number})"
    return text.replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')


def _expression(node: Node, operands: list[str]) -> str:
    """scalars.h has the primitives that C lacks, under the name of the result's type."""
    if node.op in _FORMS:
        return _FORMS[node.op].format(*operands)
    name = f"__builtin_{_BUILTINS[node.op]}" if node.op in _BUILTINS else f"{node.op}_{node.output.dtype}"
    return f"{name}({', '.join(operands)})"


def header() -> str:
    tables: dict[str, str] = {}
    names: dict[Value, str] = {}

    def spelled(x: Value) -> str:
        if x.data is None:
            return names[x]
        numbers = ", ".join(map(_literal, x.data.ravel().tolist()))
        return tables.setdefault(numbers, f"TABLE_{len(tables)}") if x.shape else numbers

    lines = []
    for name, (x, nodes) in definitions().items():
        names[x] = "x"
        lines += ["", f"static double {name}_of_float64(double x) {{"]
        for i, node in enumerate(nodes):
            names[node.output] = f"v{i}"
            expression = _expression(node, list(map(spelled, node.inputs)))
            lines.append(f"    const {_TYPES[node.output.dtype.name]} v{i} = {expression};")
        lines += [f"    return v{len(nodes) - 1};", "}"]
    top = ["/* Written by scripts/make_scalar_functions.py, for scalars.h. */"]
    for numbers, name in tables.items():
        rows = textwrap.wrap(
            numbers, 110, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        top += ["", f"static const double {name}[] = {{", *rows, "};"]
    return "\n".join([*top, *lines, ""])


if __name__ == "__main__":
    HEADER.write_text(header(), "utf-8")
