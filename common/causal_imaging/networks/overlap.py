"""Soft overlap between predicted and true masks, without a host sync, so that a CUDA graph can hold it."""

from torch import Tensor

_SMOOTHING = 1.0


def soft_dice(probability: Tensor, mask: Tensor) -> Tensor:
    """2·Σyŷ / (Σy + Σŷ) for each case and channel: (batch, channels, H, W) to (batch, channels)."""
    return (2 * (probability * mask).sum((2, 3)) + _SMOOTHING) / ((probability + mask).sum((2, 3)) + _SMOOTHING)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of the values whose weight is 1, and 0 where there are none."""
    return (values * weights).sum() / weights.sum().clamp(min=1)
