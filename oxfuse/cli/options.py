"""The options that several commands share. Each is named as the keyword of `oxfuse.evidence` that it sets."""

from collections.abc import Callable
from typing import Any, TypeAlias

import click

Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]


def _dims(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for text in given:
        name, _sign, size = text.rpartition("=")
        if not name or not size.isdecimal():
            raise click.BadParameter(
                f"expected NAME=VALUE with a whole number, such as batch=2, not {text!r}"
            )
        if sizes.setdefault(name, int(size)) != int(size):
            raise click.BadParameter(f"{name!r} is given two sizes")
    return sizes


def _limits(_: click.Context, __: click.Parameter, max_macs: int | None) -> Any:
    if max_macs is None:
        return None
    from oxfuse.graph.limits import Limits

    return Limits(max_macs=max_macs)


model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one line of JSON.")
inputs = click.option(
    "-i",
    "--inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Read inputs from .npz, .npy, .safetensors, .pb or JSON. May be repeated.",
)
random = click.option(
    "--random", is_flag=True, help="Draw the inputs that are not given. --dim alone does too."
)
dims = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_dims,
    help="The size of a symbolic dimension. May be repeated.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The seed of random inputs and operators. The default is 0.",
)
limits = click.option(
    "--max-macs",
    "limits",
    type=click.IntRange(0),
    metavar="N",
    callback=_limits,
    help="Refuse a run of more multiply-adds.",
)
qdq = click.option(
    "--qdq",
    type=click.Choice(["float", "integer"]),
    help="How products of dequantized bytes are read. Each way has its own bits.",
)
backends = click.option(
    "--backend", "backends", multiple=True, metavar="NAME", help="Only this backend. May be repeated."
)
dump_ir = click.option("--dump-ir", is_flag=True, help="Show the graph as read, and after each pass.")


def compiling(function: Callable[..., None]) -> Callable[..., None]:
    """The choices of how to compile. None of them changes a bit."""
    options: list[Decorator] = [
        click.option("--backend", metavar="NAME", help="The backend. The default is cpu."),
        click.option("--isa", metavar="NAME", help="The instruction set. The default is the fastest."),
        click.option("--threads", type=click.IntRange(1), metavar="N", help="The default is every core."),
        click.option("--no-opt", "optimize", flag_value=False, default=True, help="Run no passes."),
        click.option(
            "--disable-pass",
            "skip",
            multiple=True,
            metavar="NAME",
            help="Leave out fold, layout, cse or dce. May be repeated.",
        ),
        limits,
    ]
    for option in reversed(options):
        function = option(function)
    return function
