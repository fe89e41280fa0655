"""Square windows on pictures, for close-ups of a lesion. Coordinates run from −1 to 1, x before y.

Nothing here waits for the host or branches on a value, so it can be captured and exported.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

MASK_OF = {"image": "mask", "video": "video_mask"}

_CONTEXT, _MARGIN = 1.5, 0.1


@dataclass(frozen=True)
class Window:
    """Per case: `centre` (batch, 2) and `radius` (batch, 1), which is half a side."""

    centre: Tensor
    radius: Tensor

    def with_surroundings(self) -> "Window":
        """Wide enough to show the lesion's margin and shadow, and moved so that it stays within the picture."""
        radius = (_CONTEXT * self.radius + _MARGIN).clamp(max=1)
        return Window(torch.minimum(torch.maximum(self.centre, radius - 1), 1 - radius), radius)

    def where(self, condition: Tensor, other: "Window") -> "Window":
        """This window for the cases where `condition` (batch, 1) holds, and `other` for the rest."""
        return Window(self.centre.where(condition, other.centre), self.radius.where(condition, other.radius))

    def cut(self, pictures: Tensor, size: int) -> Tensor:
        """What the window shows of (batch, …, H, W), at size²."""
        return resample(pictures, _grid(self.centre, self.radius, size, size))

    def paste(self, piece: Tensor, whole: Tensor) -> Tensor:
        """`whole`, with `piece` laid back into the window."""
        grid = _grid(-self.centre / self.radius, 1 / self.radius, int(whole.shape[2]), int(whole.shape[3]))
        return resample(piece, grid) + (1 - resample(torch.ones_like(piece[:, :1]), grid)) * whole


def lesion_window(weights: Tensor) -> Window:
    """The extent of (batch, structures, H, W) weights: their centre, and twice their deviation, as for a disc.

    Unlike a bounding box it changes smoothly, so a pixel that rounds the other way cannot change a prediction.
    """
    weights = weights.amax(1)
    centres, radii = [], []
    for profile in (weights.sum(1), weights.sum(2)):
        share = profile / (profile.sum(1, keepdim=True) + 1e-6)
        places = pixel_centres(int(profile.shape[1]), profile.device)
        centres.append((share * places).sum(1, keepdim=True))
        radii.append(2 * (share * (places - centres[-1]).square()).sum(1, keepdim=True).sqrt())
    return Window(torch.cat(centres, 1), torch.maximum(*radii))


def pixel_centres(side: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(side, device=device) + 1) / side - 1


def resample(pictures: Tensor, grid: Tensor) -> Tensor:
    """Bilinear samples of (batch, channels, H, W) or (batch, frames, channels, H, W); 0 outside the picture."""
    planes = F.grid_sample(pictures.flatten(1, -3), grid, align_corners=False)
    return planes.reshape(*pictures.shape[:-2], *planes.shape[-2:])


def _grid(centre: Tensor, radius: Tensor, height: int, width: int) -> Tensor:
    ys, xs = pixel_centres(height, centre.device), pixel_centres(width, centre.device)
    plain = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=2)
    return plain * radius[:, None, None] + centre[:, None, None]
