"""Running a network on a batch."""

from collections.abc import Mapping

from monai.inferers import Inferer
from torch import Tensor, nn

from causal_imaging.networks.contract import Tensors, run_network
from causal_imaging.transforms.augment import PICTURE_KEYS


class CaseInferer(Inferer):
    """A batch, or a plain tensor of images, to the network's named outputs.

    Args:
        flip: also run the left-right mirror image, and average the logits.
    """

    def __init__(self, flip: bool = False) -> None:
        self.flip = flip

    def __call__(self, inputs: Tensor | Mapping[str, Tensor], network: nn.Module) -> Tensors:  # type: ignore[override]
        batch = {"image": inputs} if isinstance(inputs, Tensor) else inputs
        outputs = run_network(network, batch)
        if self.flip:
            mirrored = run_network(network, {key: batch[key].flip(-1) for key in PICTURE_KEYS if key in batch})
            for key, logits in mirrored.items():
                if key.endswith("_logits"):
                    outputs[key] = (outputs[key] + (logits.flip(-1) if logits.ndim == 4 else logits)) / 2
        return outputs
