"""Pins what programs may rely on. A line of public_api.txt may gain optional arguments, and never goes.

After adding to the interface, run this file to write the list again.
"""

import enum
import importlib
import inspect
from pathlib import Path

import click

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "",
    ".errors",
    ".nn",
    ".fft",
    ".linalg",
    ".random",
    ".special",
    ".llm",
    ".kernel",
    ".evidence",
    ".testing",
    ".distributed",
    ".onnx.backend",
    ".compat",
]
# What oxfuse's own modules share, and the manual does not show.
INTERNAL = {
    "oxfuse.Graph.variants",
    "oxfuse.Node.bodies",
    "oxfuse.Node.needed_symbols",
    "oxfuse.Node.new_symbols",
    "oxfuse.Spec.convert",
    "oxfuse.Spec.required",
    "oxfuse.Spec.value_type",
    "oxfuse.Spec.wrong_shape",
    "oxfuse.errors.allocating",
    "oxfuse.errors.index_out_of_range",
    "oxfuse.kernel.Kernel.groups",
    "oxfuse.kernel.Kernel.operands_of",
    "oxfuse.kernel.KernelBuilder.extent",
}
# A program gets these from oxfuse and never makes one, so their constructors are no promise.
RETURNED = {
    "BackendRep",
    "Generation",
    "Graph",
    "Kernel",
    "LanguageModel",
    "Model",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "OrtValue",
    "Outputs",
    "Tensor",
    "Token",
    "Work",
}


def signature(function):
    """Without annotations, whose spelling is no promise."""
    found = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("oxfuse")


def describe(name, thing):
    if name in INTERNAL:
        return
    if inspect.isclass(thing) and issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name} {getattr(thing, 'code', '')}".strip()
    elif inspect.isclass(thing) and is_ours(thing):
        constructed = is_ours(thing.__init__) and thing.__name__ not in RETURNED
        yield name + (signature(thing.__init__) if constructed else "")
        members = {member for base in thing.__mro__ if is_ours(base) for member in vars(base)}
        for member in sorted(member for member in members if not member.startswith("_")):
            yield from describe(f"{name}.{member}", getattr(thing, member))
    else:
        yield name + (signature(thing) if inspect.isroutine(thing) and is_ours(thing) else "")


def interface():
    for suffix in MODULES:
        module = importlib.import_module(f"oxfuse{suffix}")
        defined = [name for name, thing in vars(module).items() if inspect.getmodule(thing) is module]
        for name in sorted(getattr(module, "__all__", defined)):
            if not name.startswith("_"):
                yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    group = importlib.import_module("oxfuse.cli").command
    for name, command in sorted(group.commands.items()):
        flags = [
            flag for option in command.params if isinstance(option, click.Option) for flag in option.opts
        ]
        yield " ".join(["$ oxfuse", name, *sorted(flags)])


def test_the_public_names_signatures_and_flags_are_those_pinned():
    assert list(interface()) == PINNED.read_text("utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in interface()), "utf-8")
