"""Convolutional networks in PyTorch, which model_zoo.py exports with seeded weights."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


class UNet(nn.Module):
    """In the manner of nnU-Net: instance norm, leaky ReLU, and transposed convolutions on the way up."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()

        def layer(before: int, after: int) -> list[nn.Module]:
            return [
                nn.Conv2d(before, after, 3, padding=1),
                nn.InstanceNorm2d(after, affine=True),
                nn.LeakyReLU(),
            ]

        def block(before: int, after: int) -> nn.Module:
            return nn.Sequential(*layer(before, after), *layer(after, after))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, block in zip(self.grow, self.up):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def _silu_conv(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2), nn.SiLU())


class _CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and the results of all of them are joined."""

    def __init__(self, before: int, after: int, depth: int = 1) -> None:
        super().__init__()
        half = after // 2
        self.first, self.last = _silu_conv(before, after), _silu_conv((2 + depth) * half, after)
        self.blocks = nn.ModuleList(
            nn.Sequential(_silu_conv(half, half, 3), _silu_conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """In the manner of YOLOv8n: SiLU, splits and concatenations, a pyramid of pools, and three scales."""

    def __init__(self, classes: int = 80) -> None:
        super().__init__()

        def stage(before: int, depth: int) -> nn.Module:
            after = 2 * before
            return nn.Sequential(_silu_conv(before, after, 3, 2), _CrossStage(after, after, depth))

        self.fine = nn.Sequential(_silu_conv(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.middle = stage(64, 2)
        self.coarse = nn.Sequential(stage(128, 1), _silu_conv(256, 128))
        self.pyramid = _silu_conv(512, 256)
        self.merge = nn.ModuleList([_CrossStage(384, 128), _CrossStage(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(_silu_conv(n, 64, 3), _silu_conv(64, 64, 3), nn.Conv2d(64, 4 + classes, 1))
            for n in (256, 128, 64)
        )

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        scales = [self.pyramid(torch.cat(pools, 1))]
        for merge, skip in zip(self.merge, (middle, fine)):
            scales.append(merge(torch.cat([functional.interpolate(scales[-1], scale_factor=2), skip], 1)))
        found = torch.cat([head(scale).flatten(2) for head, scale in zip(self.heads, scales)], 2)
        return torch.cat([found[:, :4], found[:, 4:].sigmoid()], 1)


class _DivisiveNorm(nn.Module):
    """GDN (Ballé, Laparra and Simoncelli, 2016), or its inverse."""

    def __init__(self, channels: int, inverse: bool) -> None:
        super().__init__()
        self.mix, self.inverse = nn.Conv2d(channels, channels, 1), inverse
        nn.init.uniform_(self.mix.weight, 0, 0.01)
        nn.init.ones_(self.mix.bias)

    def forward(self, x: Tensor) -> Tensor:
        norm = self.mix(x * x)
        return x * (norm.sqrt() if self.inverse else norm.rsqrt())


class Codec(nn.Module):
    """A learned image codec: strided convolutions down, transposed ones up, and GDN between them."""

    def __init__(self, width: int = 128, latent: int = 192) -> None:
        super().__init__()
        widths = (3, width, width, width, latent)
        self.encode, self.decode = nn.Sequential(), nn.Sequential()
        for before, after in itertools.pairwise(widths):
            self.encode.append(nn.Conv2d(before, after, 5, 2, 2))
            self.decode.insert(0, nn.ConvTranspose2d(after, before, 5, 2, 2, 1))
            if after != latent:
                self.encode.append(_DivisiveNorm(after, inverse=False))
                self.decode.insert(0, _DivisiveNorm(after, inverse=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(torch.round(self.encode(x) * 16))


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()

        def layer(channels: int) -> list[nn.Module]:
            return [nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, after, 3, padding=1)]

        self.body = nn.Sequential(*layer(before), *layer(after))
        self.shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


class _PixelAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels)
        self.project, self.out = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(self.norm(x).flatten(2).transpose(1, 2)).unsqueeze(1).chunk(3, -1)
        mixed = self.out(functional.scaled_dot_product_attention(q, k, v).squeeze(1))
        return x + mixed.transpose(1, 2).reshape(x.shape)


def vae_decoder(widths: tuple[int, ...] = (256, 128, 64)) -> nn.Module:
    """In the manner of Stable Diffusion's: group norm, SiLU, one attention, and nearest upsampling."""
    top = widths[0]
    layers = [nn.Conv2d(4, top, 3, padding=1), _Residual(top, top), _PixelAttention(top), _Residual(top, top)]
    for before, after in itertools.pairwise(widths):
        layers += [
            nn.Upsample(scale_factor=2),
            nn.Conv2d(before, before, 3, padding=1),
            _Residual(before, after),
        ]
    return nn.Sequential(
        *layers, nn.GroupNorm(32, widths[-1]), nn.SiLU(), nn.Conv2d(widths[-1], 3, 3, padding=1)
    )


NETWORKS = {"unet": UNet, "detector": Detector, "codec": Codec, "vae": vae_decoder}
