"""A light decoder stage for feature pyramids."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def resize_like(features: Tensor, other: Tensor) -> Tensor:
    """Bilinear resizing to the last two dimensions of `other`."""
    return F.interpolate(features, size=other.shape[-2:], mode="bilinear", align_corners=False)


def conv_block(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class PyramidStage(nn.Module):
    """Enlarge coarse features to the size of a skip connection, add the two, and convolve."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.narrow = conv_block(in_channels, out_channels, kernel=1)
        self.lateral = conv_block(skip_channels, out_channels, kernel=1)
        self.blend = conv_block(out_channels, out_channels)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.blend(resize_like(self.narrow(features), skip) + self.lateral(skip))


def pyramid_stages(channels: Sequence[int], widths: Sequence[int]) -> nn.ModuleList:
    """A stage per skip connection, coarsest first, for an encoder with these `channels`, finest first."""
    layout = zip([channels[-1], *widths], channels[-2::-1], widths, strict=False)
    return nn.ModuleList(PyramidStage(*stage) for stage in layout)
