"""UNeXt (Valanarasu and Patel 2022), the backbone of the published MAMBO-NET."""

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from causal_imaging.networks.decoder import resize_like

WIDTHS = (16, 32, 128, 160, 256)
_SHIFT_GROUPS = 5


def shift_groups(features: Tensor, dim: int) -> Tensor:
    """Move five groups of channels by -2, -1, 0, 1 and 2 pixels along `dim` (2 or 3), filling with zeros."""
    reach = _SHIFT_GROUPS // 2
    padded = F.pad(features, (0, 0, reach, reach) if dim == 2 else (reach, reach))
    groups = padded.chunk(_SHIFT_GROUPS, dim=1)
    return torch.cat([group.narrow(dim, 2 * reach - i, features.shape[dim]) for i, group in enumerate(groups)], dim=1)


class ShiftedMlp(nn.Module):
    """A residual MLP of ratio 1 that mixes neighbours by shifting: down the rows first, then along them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = LayerNorm2d(width)
        self.first = nn.Conv2d(width, width, 1)
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.second = nn.Conv2d(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.gelu(self.depthwise(self.first(shift_groups(self.norm(features), 2))))
        return features + self.second(shift_groups(hidden, 3))


class UNeXtEncoder(nn.Module):
    """Three convolution stages and two shifted-MLP stages, each halving the size."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = list(WIDTHS)
        self.stages = nn.ModuleList()
        for level, (before, width) in enumerate(zip((3, *WIDTHS), WIDTHS, strict=False)):
            if level < 3:
                layers = [nn.Conv2d(before, width, 3, padding=1), nn.BatchNorm2d(width), nn.MaxPool2d(2), nn.ReLU()]
            else:
                layers = [nn.Conv2d(before, width, 3, 2, 1), LayerNorm2d(width), ShiftedMlp(width), LayerNorm2d(width)]
            self.stages.append(nn.Sequential(*layers))

    def forward(self, image: Tensor) -> list[Tensor]:
        features = [image]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


class UNeXtStage(nn.Module):
    """Convolve, enlarge and add the skip connection. The last stage has none: its `skip` only gives the size."""

    def __init__(self, in_channels: int, out_channels: int, mlp: bool, last: bool) -> None:
        super().__init__()
        self.last = last
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
        self.norm = nn.Identity() if last else nn.BatchNorm2d(out_channels)
        self.mlp = nn.Sequential(ShiftedMlp(out_channels), LayerNorm2d(out_channels)) if mlp else nn.Identity()

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        features = resize_like(self.norm(self.conv(features)), skip).relu()
        return features if self.last else self.mlp(features + skip)


def unext_decoder() -> tuple[nn.ModuleList, list[int]]:
    """The five decoder stages, coarsest first, and their widths."""
    widths = [*WIDTHS[-2::-1], WIDTHS[0]]
    stages = [
        UNeXtStage(before, width, mlp=level < 2, last=level == 4)
        for level, (before, width) in enumerate(zip(WIDTHS[::-1], widths, strict=True))
    ]
    return nn.ModuleList(stages), widths
