"""Results go to stdout, and messages to stderr. Whatever a model calls things, it stays text."""

import dataclasses
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from oxfuse.errors import OutputsDiffer
from oxfuse.formats.text import printable

_COLOURS = {"pass": "green", "differs": "bold red", "failed": "bold red", "not checked": "yellow"}
_MAX_ALIKE = 4


def say(*lines: object) -> None:
    for line in lines:
        click.echo(printable(str(line)))


def tell(*lines: object) -> None:
    for line in lines:
        click.echo(printable(str(line)), err=True)


def lines_of(block: object) -> list[str]:
    return str(block).split("\n")


def say_json(result: object, **more: object) -> None:
    """One line. A dataclass is an object of its fields, to which `more` adds."""

    def fields(value: Any) -> dict[str, Any]:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    record = result if isinstance(result, dict) else fields(result)
    click.echo(json.dumps(record | more, default=fields, separators=(",", ":"), allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    """Nothing is cut or wrapped. The columns named in `numbers` are set to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, justify="right" if name in numbers else "left") for name in header]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        cells = ["" if cell is None else printable(str(cell)) for cell in row]
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    console = Console(width=sys.maxsize)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())


def type_line(entry: Mapping[str, Any]) -> str:
    """Of a tensor as a manifest describes it."""
    return f"{entry['name']}: {entry['dtype']}{entry['shape']}"


def tensor_line(entry: Mapping[str, Any]) -> str:
    return f"{type_line(entry)} sha256:{entry['sha256']}"


def say_tensors(
    role: str, entries: Iterable[Mapping[str, Any]], line: Callable[[Mapping[str, Any]], str] = type_line
) -> None:
    """A line each, but many neighbours of one type and shape, such as a decoder's caches, are counted."""
    for _, group in itertools.groupby(entries, lambda entry: (entry["dtype"], entry["shape"])):
        lines = [f"{role} {line(entry)}" for entry in group]
        say(*lines if len(lines) <= _MAX_ALIKE else [lines[0], f"  and {len(lines) - 1} more of that shape"])


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """It shows only on a terminal, and leaves nothing behind."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("loading", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)


def require(held: bool, problem: str) -> None:
    """A difference is a failure like any other, after its report."""
    if not held:
        raise OutputsDiffer(problem)
