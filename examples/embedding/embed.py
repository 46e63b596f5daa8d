"""Embeds each line of a text file on a Dask cluster, with the same bits however the work is spread."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
import onnx
from distributed import Client
from huggingface_hub import snapshot_download
from tokenizers import Padding, Tokenizer

import oxfuse as ox
from oxfuse.distributed import map_batches

FILES = NETWORK, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
# The sum of the real tokens' vectors, scaled to length 1. NumPy's bits would vary, so the model does it.
POOLING = """pooling () => (float[batch, width] embedding) {
    as_row = Constant <value = int64[3] {0, 1, -1}> ()
    mask_as_floats = Cast <to = 1> (attention_mask)
    token_weights = Reshape(mask_as_floats, as_row)
    token_sum = MatMul(token_weights, last_hidden_state)
    flat_sum = Flatten(token_sum)
    embedding = LpNormalization(flat_sum) }"""


def embedder(path: Path) -> ox.Model:
    network, pooling = onnx.load(path), onnx.parser.parse_graph(POOLING)
    network.graph.node.extend(pooling.node)
    del network.graph.output[:]
    network.graph.output.extend(pooling.output)
    return ox.compile(network)


class Batches:
    """The feeds for a few texts at a time, each batch padded to its longest. It has a length for the bar."""

    def __init__(self, texts: Sequence[str], size: int, tokenizer: Path, names: Sequence[str]) -> None:
        self._texts, self._size, self._names = texts, size, names
        self._tokenizer = Tokenizer.from_file(str(tokenizer)).compile()

    def __len__(self) -> int:
        return -(-len(self._texts) // self._size)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        for start in range(0, len(self._texts), self._size):
            rows = self._tokenizer.encode_batch(self._texts[start : start + self._size], padding=Padding())
            yield {
                name: np.array([getattr(row, fields[name]) for row in rows], np.int64) for name in self._names
            }


def read_lines(corpus: Path) -> list[str]:
    try:
        with corpus.open(encoding="utf-8-sig") as file:
            lines = [line.removesuffix("\n") for line in file]
    except UnicodeDecodeError:
        raise click.ClickException(f"{corpus} is not UTF-8 text") from None
    if not lines:
        raise click.ClickException(f"{corpus} is empty")
    return lines


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("target", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace TARGET if it exists.")
@click.option("--model", default="Xenova/all-MiniLM-L6-v2", show_default=True, help="A folder or a Hub name.")
@click.option("--scheduler", help="The address of a running cluster. Without it, one starts here.")
@click.option("--workers", type=click.IntRange(2), default=2, show_default=True, help="Of a local cluster.")
@click.option("--batch-size", type=click.IntRange(1), default=32, show_default=True)
@click.option("--recheck", type=click.FloatRange(0, 1), default=0.05, show_default=True, help="A share.")
def main(
    corpus: Path,
    target: Path,
    force: bool,
    model: str,
    scheduler: str | None,
    workers: int,
    batch_size: int,
    recheck: float,
) -> None:
    # Before the work, which may take hours.
    if target.exists() and not force:
        raise click.ClickException(f"{target} exists; pass --force to replace it")
    if not target.parent.is_dir():
        raise click.ClickException(f"there is no folder {target.parent}")
    texts = read_lines(corpus)
    try:
        folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=list(FILES)))
        # The network's external data lies in its folder.
        for source in corpus, folder / TOKENIZER, *(folder / NETWORK).parent.rglob("*"):
            if target.exists() and source.exists() and target.samefile(source):
                raise click.ClickException(f"cannot write {target}: this command reads {source}")
        compiled = embedder(folder / NETWORK)
        batches = Batches(texts, batch_size, folder / TOKENIZER, [spec.name for spec in compiled.inputs])
        with Client(scheduler) if scheduler else Client(n_workers=workers, dashboard_address=None) as client:
            results = map_batches(compiled, batches, client=client, recheck=recheck)
            vectors = np.concatenate([outputs["embedding"] for outputs in results])
        with target.open("wb") as file:
            np.save(file, vectors)
    except (OSError, ox.OxfuseError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{len(vectors)} vectors of {vectors.shape[1]}: {ox.digest(vectors)}")


if __name__ == "__main__":
    main()
