"""U-Nets: one that segments volumes, and one that predicts the noise in an image."""

import itertools
import math

import torch
from torch import nn
from torch.nn import functional


def _double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [
            nn.Conv3d(channels, outputs, 3, padding=1),
            nn.InstanceNorm3d(outputs, affine=True),
            nn.LeakyReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


class VolumeUNet(nn.Module):
    """The 3-D U-Net, with the widths, instance norms and leaky ReLUs of nnU-Net."""

    def __init__(self, classes: int, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.first = _double_convolution(1, widths[0])
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList(_double_convolution(narrow, wide) for narrow, wide in pairs)
        pairs.reverse()
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose3d(wide, narrow, 2, stride=2) for narrow, wide in pairs
        )
        self.up = nn.ModuleList(_double_convolution(2 * narrow, narrow) for narrow, _ in pairs)
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, skips = self.first(x), []
        for down in self.down:
            skips.append(x)
            x = down(functional.max_pool3d(x, 2))
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([skips.pop(), enlarge(x)], 1))
        logits: torch.Tensor = self.head(x)
        return logits


class _SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        query, key, value = (
            project(tokens).unflatten(2, (-1, 64)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        update: torch.Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return x + update.transpose(1, 2).reshape(x.shape)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int, attends: bool) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, 1, 1))
            for width in (inputs, outputs)
        )
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(time_width, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.attention = _SelfAttention(outputs) if attends else nn.Identity()

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        update = self.second(self.first(x) + self.time(time)[:, :, None, None])
        y: torch.Tensor = self.attention(self.shortcut(x) + update)
        return y


class DiffusionUNet(nn.Module):
    """The denoiser of DDPM, with attention at its second resolution and in its middle."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256), blocks: int = 2) -> None:
        super().__init__()
        width, time_width = widths[0], 4 * widths[0]
        self.frequencies = width // 2
        self.time = nn.Sequential(
            nn.Linear(width, time_width), nn.SiLU(), nn.Linear(time_width, time_width)
        )
        self.first = nn.Conv2d(3, width, 3, padding=1)
        self.down, self.up, skips = nn.ModuleList(), nn.ModuleList(), [width]
        for level, wanted in enumerate(widths):
            if level > 0:
                self.down.append(nn.Conv2d(width, width, 3, stride=2, padding=1))
                skips.append(width)
            for _ in range(blocks):
                self.down.append(_Residual(width, wanted, time_width, level == 1))
                skips.append(width := wanted)
        self.middle = nn.ModuleList(_Residual(width, width, time_width, on) for on in (True, False))
        for level, wanted in reversed(list(enumerate(widths))):
            for _ in range(blocks + 1):
                self.up.append(_Residual(width + skips.pop(), wanted, time_width, level == 1))
                width = wanted
            if level > 0:
                convolution = nn.Conv2d(width, width, 3, padding=1)
                self.up.append(nn.Sequential(nn.Upsample(scale_factor=2), convolution))
        self.last = nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, 3, 3, 1, 1))

    def forward(self, x: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        powers = torch.arange(self.frequencies, dtype=x.dtype) / self.frequencies
        angles = steps[:, None] * torch.exp(-math.log(10_000) * powers)
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        skips = [x := self.first(x)]
        for layer in self.down:
            skips.append(x := layer(x, time) if isinstance(layer, _Residual) else layer(x))
        for layer in self.middle:
            x = layer(x, time)
        for layer in self.up:
            is_block = isinstance(layer, _Residual)
            x = layer(torch.cat([x, skips.pop()], 1), time) if is_block else layer(x)
        noise: torch.Tensor = self.last(x)
        return noise
