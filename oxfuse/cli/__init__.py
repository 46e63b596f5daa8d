"""The `oxfuse` command, which docs/cli.md describes. Each command prints what `oxfuse.evidence` returns.

So that `--help` answers at once, NumPy and the rest of oxfuse are imported inside the commands.
"""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn, TextIO

import click

from oxfuse import __version__
from oxfuse.cli import accuracy, generating, inspecting, running, verifying
from oxfuse.cli.console import tell
from oxfuse.errors import FileError, NotChecked, OutOfMemory, OxfuseError

# The variable that makes a failure show its traceback.
_DEBUG = "OXFUSE_TRACEBACK"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> None:
        """Ends quietly where click would complain, with the status of a process that the signal killed."""
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            _drop_unwritten_output()
            ctx.exit(128 + signal.SIGPIPE)


@click.group(
    cls=_Commands,
    commands=[
        *(verifying.verify, running.run, generating.generate, running.replay, verifying.compare),
        *(accuracy.analyze, accuracy.conform),
        *(inspecting.check, inspecting.inspect, running.bench, inspecting.backends, verifying.selftest),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="oxfuse %(version)s")
def command() -> None:
    """Run ONNX models, JSON graphs and language models with the same bits everywhere, and check that they do.

    Results go to stdout, and messages to stderr. The exit status is 0 for success, 1 for an error or
    a difference, 2 for wrong usage, and 3 where `verify` could not check.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if sys.stdout is None:
        tell(f"error[{FileError.code}]: cannot write the result: stdout is closed")
        sys.exit(1)
    with warnings.catch_warnings(), redirect_stdout(_buffered(sys.stdout)):
        warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
        try:
            command.main(arguments, "oxfuse")
        except Exception as error:
            if os.environ.get(_DEBUG):
                raise
            failure = _explained(error)
            tell(f"error[{failure.code}]: {failure}")
            if isinstance(error, OSError):
                _drop_unwritten_output()
            sys.exit(3 if isinstance(error, NotChecked) else 1)


def _buffered(stream: TextIO) -> TextIO:
    """Without a buffer, as under PYTHONUNBUFFERED, Python drops the rest of a short write in silence."""
    if isinstance(stream, io.TextIOWrapper):
        if isinstance(stream.buffer, io.RawIOBase):
            raw = io.FileIO(stream.fileno(), "w", closefd=False)
            stream = io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding)
        stream.reconfigure(errors="backslashreplace")
    return stream


def _explained(error: Exception) -> OxfuseError:
    if isinstance(error, OxfuseError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemory(str(error) or "out of memory")
    if isinstance(error, ModuleNotFoundError):
        return OxfuseError(str(error))
    if isinstance(error, OSError):
        return FileError(str(error), path=error.filename)
    return OxfuseError(f"a fault in oxfuse: {type(error).__name__}: {error}; {_DEBUG}=1 shows where")


def _drop_unwritten_output() -> None:
    """Python would try again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
