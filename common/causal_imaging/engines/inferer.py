"""Running a network on a batch."""

from collections.abc import Mapping

import torch.nn.functional as F
from monai.inferers import Inferer
from torch import Tensor, nn

from causal_imaging.networks.contract import CaseNetwork, Tensors, run_network
from causal_imaging.networks.decoder import resize_like
from causal_imaging.transforms.augment import PICTURE_KEYS


class CaseInferer(Inferer):
    """A batch, or a plain tensor of images, to the network's named outputs.

    Args:
        flip: also run the left-right mirror image, and average the logits.
        mirror_zoom: enlarge that mirror image by about this factor, which helps with small lesions. Plain networks,
            which may take one size only, get it as it is.
    """

    def __init__(self, flip: bool = False, mirror_zoom: float = 1.0) -> None:
        self.flip, self.mirror_zoom = flip, mirror_zoom

    def __call__(self, inputs: Tensor | Mapping[str, Tensor], network: nn.Module) -> Tensors:  # type: ignore[override]
        batch = {"image": inputs} if isinstance(inputs, Tensor) else inputs
        outputs = run_network(network, batch)
        if not self.flip:
            return outputs
        mirrored = {key: batch[key].flip(-1) for key in PICTURE_KEYS if key in batch}
        if self.mirror_zoom != 1 and isinstance(network, CaseNetwork):
            mirrored["image"] = _enlarged(mirrored["image"], self.mirror_zoom)
        for key, logits in run_network(network, mirrored).items():
            if key.endswith("_logits"):
                restored = resize_like(logits.flip(-1), outputs[key]) if logits.ndim == 4 else logits
                outputs[key] = (outputs[key] + restored) / 2
        return outputs


def _enlarged(image: Tensor, zoom: float) -> Tensor:
    """Sides are multiples of 32, an encoder's largest stride."""
    size = [32 * max(1, round(int(side) * zoom / 32)) for side in image.shape[2:]]
    return F.interpolate(image, size=size, mode="bilinear", align_corners=False)
