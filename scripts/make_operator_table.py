"""Rewrites the table of operators in docs/onnx.md from the registry."""

from collections import defaultdict
from pathlib import Path

import oxfuse.onnx.operators  # noqa: F401 (registers them)
from oxfuse.onnx.operators import rarer  # noqa: F401
from oxfuse.onnx.operators.registry import OPERATORS

PAGE = Path(__file__).parent.parent / "docs/onnx.md"
MARK = "<!-- The rest of this page is written by scripts/make_operator_table.py. -->\n"


def table() -> str:
    domains = defaultdict(list)
    for name, versions in sorted(OPERATORS.items()):
        domain, _, short = name.rpartition(".")
        domains[domain or "ai.onnx"].append(f"{short} ({min(versions)})" if min(versions) > 1 else short)
    rows = [
        f"| `{domain}` | {len(names)} | {', '.join(names)} |" for domain, names in sorted(domains.items())
    ]
    return "\n".join(["| Domain | Count | Operators |", "|---|---|---|", *rows])


def page() -> str:
    return f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n{table()}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
