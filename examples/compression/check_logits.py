"""Compares the logits of gpt2.py with those of the transformers library, which needs PyTorch."""

from pathlib import Path

import click
import numpy as np
import torch
from gpt2 import DEFAULT_MODEL, GPT2, find_model
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-5


@click.command(help=__doc__)
@click.argument("text", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A folder, or a name on the Hub.")
def main(text: Path, model: str) -> None:
    folder = find_model(model)
    ours = GPT2(folder)
    tokens = [ours.first_token, *AutoTokenizer.from_pretrained(folder).encode(text.read_text("utf-8"))]
    tokens = tokens[: ours.context]
    with torch.no_grad():
        theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([tokens]))
    expected = theirs.logits[0].numpy()
    squares = [np.square(x).sum(dtype=np.float64) for x in (ours.read(tokens) - expected, expected)]
    error = np.sqrt(squares[0] / squares[1])
    click.echo(f"relative L2 error over {len(tokens)} tokens: {error:.1e}")
    if not error <= TOLERANCE:
        raise click.ClickException(f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
