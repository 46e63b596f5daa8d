"""Compresses UTF-8 text with a language model. A file decodes on any machine, with any settings."""

import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from gpt2 import DEFAULT_MODEL, FILES, find_model
from rich import progress
from rich.console import Console
from safetensors import SafetensorError
from text_codec import Archive, Codec, CodecError, Progress

import oxfuse as ox


@click.group(help=__doc__)
def main() -> None:
    pass


def _command(function: Callable[..., None]) -> click.Command:
    @main.command(function.__name__, help=function.__doc__)
    @click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
    @click.argument("target", type=click.Path(dir_okay=False, path_type=Path))
    @click.option("--force", is_flag=True, help="Replace TARGET if it exists.")
    @click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A folder, or a name on the Hub.")
    @click.option("--backend", default="cpu", show_default=True)
    @click.option("--isa", help="The instruction set of the cpu backend.")
    @click.option("--threads", type=int)
    def command(source: Path, target: Path, force: bool, **options: Any) -> None:
        # Before the work, which may take minutes.
        _keep(target, source)
        if target.exists() and not force:
            raise click.ClickException(f"{target} exists; pass --force to replace it")
        if not target.parent.is_dir():
            raise click.ClickException(f"there is no folder {target.parent}")
        try:
            function(source, target, {name: value for name, value in options.items() if value is not None})
        except CodecError as error:
            raise click.ClickException(f"{source}: {error}") from error
        except (OSError, ox.OxfuseError) as error:
            raise click.ClickException(str(error)) from error

    return command


def _keep(target: Path, *sources: Path) -> None:
    for source in sources:
        if target.exists() and target.samefile(source):
            raise click.ClickException(f"cannot write {target}: this command reads it as {source}")


def _codec(target: Path, model: str, **options: Any) -> Codec:
    try:
        folder = find_model(model)
        _keep(target, *(folder / name for name in FILES))
        return Codec(folder, **options)
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise click.ClickException(f"cannot load the model {model}: {problem}") from error


@contextmanager
def _progress_bar(title: str) -> Iterator[Progress]:
    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn(), "tokens"
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _write(target: Path, data: bytes) -> None:
    with click.open_file(target.absolute(), "wb", atomic=True) as file:
        file.write(data)


@_command
def compress(source: Path, target: Path, options: dict[str, Any]) -> None:
    """Compress the text in SOURCE, and compare the size with xz's."""
    data = source.read_bytes()
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise CodecError(
            f"byte {error.start} is not UTF-8; convert the file, for instance with iconv"
        ) from error
    codec = _codec(target, **options)
    with _progress_bar("compressing") as report:
        packed = codec.compress(text, report).to_bytes()
    _write(target, packed)
    for name, result in {
        "text": data,
        "oxz": packed,
        "xz -9e": lzma.compress(data, preset=9 | lzma.PRESET_EXTREME),
    }.items():
        rate = f", {8 * len(result) / len(data):.2f} bits a byte" if data else ""
        click.echo(f"{name:<7}{len(result):>10,} bytes{rate}")


@_command
def decompress(source: Path, target: Path, options: dict[str, Any]) -> None:
    """Restore the text that was compressed into SOURCE."""
    archive = Archive.from_bytes(source.read_bytes())
    codec = _codec(target, **options)
    with _progress_bar("decompressing") as report:
        text = codec.decompress(archive, report)
    _write(target, text.encode())


if __name__ == "__main__":
    main()
