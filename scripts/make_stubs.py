"""Writes the stubs through which type checkers see the public functions, which are made at import.

Run it after adding a function to the vocabulary: python scripts/make_stubs.py
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

from oxfuse import nn
from oxfuse.frontend import functions

HEADER = """# Written by scripts/make_stubs.py.
from typing import Any

from oxfuse.frontend.lazy.tensor import Tensor

"""


def declaration(name: str, signature: inspect.Signature) -> str:
    """Operands may be tensors, traced values, arrays or numbers, so only plain types are kept."""

    def plain(annotation: object) -> str:
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        return re.sub(r"[\w.]+\.", "", text)

    def parameter(given: inspect.Parameter) -> inspect.Parameter:
        kind = plain(given.annotation)
        return given.replace(
            annotation=Text(kind if re.fullmatch(r"(bool|int|float|str)( \| None)?", kind) else "Any"),
            default=given.empty if given.default is given.empty else Text("..."),
        )

    returned = plain(signature.return_annotation).replace("Array", "Tensor")
    if not set(re.findall(r"\w+", returned)) <= {"Tensor", "tuple", "list", "bool"}:
        returned = "Any"
    parameters = inspect.Signature([parameter(given) for given in signature.parameters.values()])
    return f"def {name}{parameters} -> {returned}: ..."


class Text(str):
    """Shown in a signature without quotes."""

    __repr__ = str.__str__


def write(module: ModuleType) -> None:
    lines = [f"__all__ = {module.__all__}"]
    lines += [
        declaration(name, inspect.signature(getattr(module, name).__wrapped__)) for name in module.__all__
    ]
    path = Path(inspect.getfile(module)).with_suffix(".pyi")
    path.write_text(HEADER + "\n".join(lines) + "\n", "utf-8")
    for command in (["format"], ["check", "--fix"]):
        subprocess.run([sys.executable, "-m", "ruff", *command, "--quiet", str(path)], check=True)


if __name__ == "__main__":
    write(functions)
    write(nn)
