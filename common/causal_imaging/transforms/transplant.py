"""Planting lesions into normal scans, so that a scan's overall look cannot tell whether it has one."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from causal_imaging.networks.contract import Tensors
from causal_imaging.networks.decoder import resize_like
from causal_imaging.transforms.augment import BatchTransform
from causal_imaging.transforms.windows import pixel_centres

_BLEND_GRID = 32


class RandomTransplant(BatchTransform):
    """Gives a case with an empty mask the lesion of the case before it in the batch, with some tissue around it.

    Normal scans are often taken at another depth and gain than lesions are, and a network would learn that instead.

    Args:
        shrink: the lesion is made up to this many times smaller.
    """

    is_pure = True

    def __init__(self, probability: float = 0.5, shrink: float = 2.2) -> None:
        self.probability, self.shrink = probability, shrink

    def __call__(self, data: Tensors) -> Tensors:
        images, masks = data["image"], data["mask"]
        takes = (torch.rand(len(images), device=images.device) < self.probability) & (masks.amax((1, 2, 3)) == 0)
        # Only a few are worked on, to save time; always as many, so that a GPU need not wait for the host.
        places = takes.float().topk(math.ceil(self.probability * len(images) / 2)).indices
        image, mask = self._planted(images[places], images[places - 1], masks[places - 1])
        takes = takes[places, None, None, None]
        return data | {
            "image": images.index_copy(0, places, image.where(takes, images[places])),
            "mask": masks.index_copy(0, places, mask.where(takes, masks[places])),
        }

    def _planted(self, image: Tensor, donor: Tensor, lesion: Tensor) -> tuple[Tensor, Tensor]:
        ys, xs = (pixel_centres(side, image.device) for side in image.shape[-2:])
        top = -0.4  # shrink towards the depth at which lesions usually lie
        scale = self.shrink ** torch.rand(len(image), 1, 1, 1, device=image.device)
        grid = torch.cat(torch.broadcast_tensors(xs[:, None] * scale, (ys[:, None, None] - top) * scale + top), dim=3)
        donor = F.grid_sample(donor, grid, padding_mode="border", align_corners=False)
        lesion = F.grid_sample(lesion, grid, align_corners=False)

        blend = _feathered(lesion.amax(1, keepdim=True))
        rim = blend * (1 - blend)
        gain = ((image * rim).sum((2, 3), keepdim=True) + 1) / ((donor * rim).sum((2, 3), keepdim=True) + 1)
        return image.lerp((donor * gain).clamp(max=1), blend), lesion


def _feathered(lesion: Tensor) -> Tensor:
    """1 over the lesion and its margin, fading to 0 further out."""
    coarse = F.max_pool2d(F.adaptive_max_pool2d(lesion, _BLEND_GRID), 3, stride=1, padding=1)
    return resize_like(F.avg_pool2d(coarse, 3, stride=1, padding=1, count_include_pad=False), lesion)
