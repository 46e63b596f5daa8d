#!/usr/bin/env python3
"""Prints what oxfuse needs with an extra, and what other projects need besides oxfuse, for pip to read.

scripts/list_requirements.py EXTRA [PYPROJECT ...]
"""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


def project(path: str | Path) -> dict[str, Any]:
    return tomllib.loads(Path(path).read_text("utf-8"))["project"]


OXFUSE = project(Path(__file__).parents[1] / "pyproject.toml")


def expanded(requirements: Iterable[str], marker: str = "") -> Iterator[str]:
    """With the requirements of its extras in the place of oxfuse itself."""
    for requirement in requirements:
        if own := re.fullmatch(r"oxfuse(?:\[(.*?)\])?(;.*)?", requirement):
            for extra in re.findall(r"[\w-]+", own[1] or ""):
                yield from expanded(OXFUSE["optional-dependencies"][extra], own[2] or marker)
        else:
            yield requirement + marker


if __name__ == "__main__":
    extra, *others = sys.argv[1:]
    needs = [need for each in (OXFUSE, *map(project, others)) for need in each["dependencies"]]
    print(*dict.fromkeys(expanded([*needs, f"oxfuse[{extra}]"])), sep="\n")
