"""Running a network on a batch."""

import math
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from monai.inferers import Inferer
from scipy.special import logit
from torch import Tensor

from causal_imaging.networks.contract import Tensors, run_network
from causal_imaging.networks.decoder import resize_like
from causal_imaging.transforms.windows import MASK_OF, Window, lesion_window

Network = Callable[..., Tensor]


class CaseInferer(Inferer):
    """A batch, or a plain tensor of images, to the network's named outputs. Masks come back at the pictures' size.

    With `flip` or `close_up` the network takes a second look, and the logits of the two looks are averaged.

    Args:
        image_size: what the network is shown pictures at. None shows them as they come.
        flip: the second look is at the left-right mirror image.
        close_up: the second look is at the lesion that the first one found, with its surroundings.
        presence_threshold: withhold a mask where the network's `presence_logits` give a lower probability, on
            the scans for which its output `screened` is 1.
    """

    def __init__(
        self,
        image_size: int | None = None,
        flip: bool = False,
        close_up: bool = False,
        presence_threshold: float = 0.0,
    ) -> None:
        self.image_size, self.flip, self.close_up = image_size, flip, close_up
        self.presence_cut = float(logit(presence_threshold))

    def __call__(self, inputs: Tensor | Mapping[str, Tensor], network: Network) -> Tensors:
        batch = {"image": inputs} if isinstance(inputs, Tensor) else inputs
        whole = self.whole_view(batch)
        outputs = run_network(network, whole)
        picture = next(batch[key] for key in MASK_OF if key in batch)
        windows = self._windows(batch, outputs)
        outputs = {key: _sized_like(value, picture) for key, value in outputs.items()}
        if self.flip or windows:
            for key, logits in self._second_look(batch, whole, windows, network).items():
                window = windows.get(key.removesuffix("_logits"))
                placed = window.paste(logits, outputs[key]) if window else _sized_like(logits, picture)
                outputs[key] = (outputs[key] + placed) / 2
        return self._withhold(outputs)

    def whole_view(self, batch: Mapping[str, Tensor]) -> Tensors:
        """The batch with its pictures and masks at the size that the network is shown."""
        planes = [key for key in (*MASK_OF, *MASK_OF.values()) if key in batch and self.image_size]
        return {**batch, **{key: _shrunk(batch[key], self.image_size or 0) for key in planes}}

    def _windows(self, batch: Mapping[str, Tensor], outputs: Tensors) -> dict[str, Window]:
        """By the mask's name. Where nothing was found, the window is on the most suspicious place."""
        windows = {}
        for key, name in MASK_OF.items():
            if self.close_up and key in batch and (logits := outputs.get(f"{name}_logits")) is not None:
                cut = (logits.amax((1, 2, 3), keepdim=True) - 1).clamp(max=0)
                windows[name] = lesion_window((logits - cut).clamp(0, 1)).with_surroundings()
        return windows

    def _second_look(
        self, batch: Mapping[str, Tensor], whole: Tensors, windows: dict[str, Window], network: Network
    ) -> Tensors:
        views = {
            key: windows[name].cut(batch[key], int(whole[key].shape[-1])) if name in windows else whole[key]
            for key, name in MASK_OF.items()
            if key in batch
        }
        outputs = run_network(network, {key: view.flip(-1) for key, view in views.items()} if self.flip else views)
        logits = {key: value for key, value in outputs.items() if key.endswith("_logits")}
        return {key: value.flip(-1) if self.flip and value.ndim == 4 else value for key, value in logits.items()}

    def _withhold(self, outputs: Tensors) -> Tensors:
        """A mask is withheld whole, or left as it is."""
        if "screened" not in outputs:
            return outputs
        if self.presence_cut == -math.inf:
            return outputs | {"screened": torch.zeros_like(outputs["screened"])}
        screened = outputs["screened"] > 0.5  # an ensemble's members vote
        logits, margin = outputs["mask_logits"], outputs["presence_logits"][:, :, None, None] - self.presence_cut
        logits = torch.where((margin < 0) & screened[:, None, None, None], torch.minimum(logits, margin), logits)
        return outputs | {"mask_logits": logits, "screened": screened.float()}


def _shrunk(pictures: Tensor, size: int) -> Tensor:
    side, planes = int(pictures.shape[-1]), pictures.flatten(1, -3)
    if side <= size:
        return pictures
    # Both take the mean over an area. The first is quicker, and exports.
    planes = F.avg_pool2d(planes, side // size) if side % size == 0 else F.adaptive_avg_pool2d(planes, size)
    return planes.reshape(*pictures.shape[:-2], *planes.shape[-2:])


def _sized_like(output: Tensor, picture: Tensor) -> Tensor:
    return resize_like(output, picture) if output.ndim == 4 and output.shape[-1] != picture.shape[-1] else output
