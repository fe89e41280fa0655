"""CEUSformer's loss."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor

from causal_imaging.networks.contract import CaseLoss, Tensors
from causal_imaging.networks.overlap import soft_dice, weighted_mean


class CeusLoss(CaseLoss):
    """Cross-entropy on the diagnosis (BCE, for two classes), and CE + Dice + IoU on each mask that a case has.

    Args:
        label_smoothing: off by default: it crowds the probabilities at two values, and so blurs their ranking.
    """

    def __init__(self, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, outputs: Tensors, batch: Mapping[str, Tensor]) -> Tensors:
        logits, truth = outputs["class_logits"], batch["class_index"]
        terms = {"diagnosis": F.cross_entropy(logits, truth, label_smoothing=self.label_smoothing)}
        for name in ("mask", "video_mask"):
            if f"{name}_logits" in outputs:
                terms[name] = weighted_mean(_mask_loss(outputs[f"{name}_logits"], batch[name]), batch[f"has_{name}"])
        return terms


def _mask_loss(logits: Tensor, mask: Tensor) -> Tensor:
    dice = soft_dice(logits.sigmoid(), mask)[:, 0]
    iou = dice / (2 - dice)
    return F.binary_cross_entropy_with_logits(logits, mask, reduction="none").mean((1, 2, 3)) + (1 - dice) + (1 - iou)
