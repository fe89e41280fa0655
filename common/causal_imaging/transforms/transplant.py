"""Planting lesions into normal scans, so that a scan's overall look cannot tell whether it has one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from causal_imaging.networks.contract import Tensors
from causal_imaging.networks.decoder import resize_like
from causal_imaging.transforms.augment import BatchTransform

_BLEND_GRID = 32


class RandomTransplant(BatchTransform):
    """Gives a case with an empty mask the lesion of the case before it in the batch, with some tissue around it.

    Normal scans are often taken at another depth and gain than lesions are, and a network would learn that instead.

    Args:
        shrink: the lesion is made up to this many times smaller.
    """

    def __init__(self, probability: float = 0.5, shrink: float = 2.2) -> None:
        self.probability, self.shrink = probability, shrink

    def __call__(self, data: Tensors) -> Tensors:
        image, mask = data["image"], data["mask"]
        chance, size = torch.rand(2, len(image), 1, 1, 1, device=image.device)
        ys, xs = ((2 * torch.arange(side, device=image.device) + 1) / side - 1 for side in image.shape[-2:])
        top = -0.4  # shrink towards the depth at which lesions usually lie
        scale = self.shrink**size
        grid = torch.cat(torch.broadcast_tensors(xs[:, None] * scale, (ys[:, None, None] - top) * scale + top), dim=3)
        donor = F.grid_sample(image.roll(1, 0), grid, padding_mode="border", align_corners=False)
        lesion = F.grid_sample(mask.roll(1, 0), grid, align_corners=False)

        blend = _feathered(lesion.amax(1, keepdim=True))
        rim = blend * (1 - blend)
        gain = ((image * rim).sum((2, 3), keepdim=True) + 1) / ((donor * rim).sum((2, 3), keepdim=True) + 1)
        takes = (chance < self.probability) & (mask.amax((1, 2, 3), keepdim=True) == 0)
        planted = image.lerp((donor * gain).clamp(max=1), blend * takes)
        return data | {"image": planted, "mask": torch.where(takes, lesion, mask)}


def _feathered(lesion: Tensor) -> Tensor:
    """1 over the lesion and its margin, fading to 0 further out."""
    coarse = F.max_pool2d(F.adaptive_max_pool2d(lesion, _BLEND_GRID), 3, stride=1, padding=1)
    return resize_like(F.avg_pool2d(coarse, 3, stride=1, padding=1, count_include_pad=False), lesion)
