"""Logits at the network's size to masks at the scan's own."""

import cv2
import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy.special import expit, logit

from causal_imaging.engines.samples import Sample
from causal_imaging.errors import UserError
from causal_imaging.io.scan import Mask


class RestoreMasks(Transform):
    """For each view `mask` with `mask_logits`, adds `predicted_mask` and `mask_scores` at its size, and a `confidence`.

    Args:
        threshold: the probability above which a pixel is lesion.
        smallest_area: specks under this share of the picture are dropped.
        weakest_peak: so are islands whose highest logit is under this share of the surest island's.
    """

    def __init__(self, threshold: float = 0.5, smallest_area: float = 0.0005, weakest_peak: float = 0.5) -> None:
        if not 0 < threshold < 1:
            raise UserError(f"The setting 'mask_threshold' must lie between 0 and 1, not {threshold}.")
        self.cut = float(logit(threshold))  # a NumPy scalar would widen every plane to double precision
        self.smallest_area, self.weakest_peak = smallest_area, weakest_peak

    def __call__(self, data: Sample) -> Sample:
        data = dict(data)
        for name, view in data["views"].items():
            if f"{name}_logits" not in data:  # a diagnosis can be trained without outlines
                continue
            logits = np.asarray(data[f"{name}_logits"])
            scores = np.stack([cv2.resize(channel, view.frame.shape[1::-1]) for channel in logits])
            mask = scores > self.cut
            if len(mask) > 1:  # a file of labels holds one structure per pixel
                mask &= scores.argmax(0) == np.arange(len(mask))[:, None, None]
            data[f"{name}_scores"] = scores
            data[f"predicted_{name}"] = np.stack(list(map(self._without_specks, mask, scores)))
            data.setdefault("confidence", expected_dice(logits - self.cut))
        return data

    def _without_specks(self, mask: Mask, scores: NDArray[np.float32]) -> Mask:
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        if not width:
            return mask
        box = np.s_[top : top + height, left : left + width]  # labelling all of a large scan takes milliseconds
        count, numbered, statistics, _ = cv2.connectedComponentsWithStats(mask[box].view(np.uint8))
        parts = np.asarray(numbered, np.int32)
        keep = statistics[:, cv2.CC_STAT_AREA] >= self.smallest_area * mask.size
        if count > 2:
            peaks = np.zeros(count, np.float32)
            np.maximum.at(peaks, parts[mask[box]], scores[box][mask[box]] - self.cut)
            keep &= peaks >= self.weakest_peak * (peaks * keep).max()
        if not keep[1:].all():
            mask[box] &= np.take(keep, parts)
        return mask


def expected_dice(logits: NDArray[np.float32]) -> float:
    """The Dice that the mask would get if the probabilities were true. For an empty mask, 1 − the likeliest pixel."""
    if (peak := logits.max()) <= 0:
        return float(expit(-peak))
    probability, mask = (1 + np.tanh(logits / 2)) / 2, logits > 0  # NumPy's tanh is several times quicker than expit
    return float(2 * probability[mask].sum() / (probability.sum() + np.count_nonzero(mask)))
