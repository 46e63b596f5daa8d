"""Trains a small GPT on the bytes of a text. It is a stock PyTorch script but for the two marked lines."""

import argparse
import hashlib
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import oxfuse.torch  # Added.

CONTEXT, WIDTH, HEADS, LAYERS, DROPOUT, BATCH = 32, 64, 4, 2, 0.1, 32


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(DROPOUT))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        y = functional.scaled_dot_product_attention(
            q, k, v, dropout_p=DROPOUT * self.training, is_causal=True
        )
        x = x + self.merge(y.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(
        self, context: int = CONTEXT, width: int = WIDTH, heads: int = HEADS, layers: int = LAYERS
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, tokens: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        return self.head(self.blocks(self.tokens(tokens) + self.positions(places)))


def step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> float:
    loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.item()


def train(text: Path, epochs: int, device: str = "cpu", checkpoint: Path | None = None) -> None:
    torch.manual_seed(0)
    windows = torch.tensor(list(text.read_bytes())).unfold(0, CONTEXT + 1, CONTEXT)
    loader = DataLoader(TensorDataset(windows), BATCH, shuffle=True)
    model = Gpt().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    done = 0
    if checkpoint and checkpoint.exists():
        done, weights, moments, generator = torch.load(checkpoint, map_location="cpu")
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        torch.set_rng_state(generator)
    for epoch in range(done + 1, epochs + 1):
        losses = [step(model, optimizer, batch.to(device)) for (batch,) in loader]
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")
        if checkpoint:
            torch.save([epoch, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()], checkpoint)

    weights = nn.utils.parameters_to_vector(model.parameters())
    print("weights:", hashlib.sha256(weights.numpy(force=True)).hexdigest())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[2] / "LICENSE")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--checkpoint", type=Path, help="saved after each epoch, and resumed if it exists")
    with oxfuse.torch.exact():  # Added.
        train(**vars(parser.parse_args()))
