"""Back-door adjustment by sampling: in training, a case is given the confounders of a case of another class."""

import torch
import torch.nn.functional as F
from torch import Tensor


def draw_donors(classes: Tensor) -> Tensor:
    """For each case, the index of a random case of another class; of any case, where the batch has one class."""
    differs = classes[:, None] != classes[None]
    return (torch.rand(differs.shape, device=classes.device) + differs).argmax(1)


def borrow_statistics(features: Tensor, donors: Tensor, probability: float) -> Tensor:
    """F' = σ_donor·(F − μ) / σ + μ_donor for each channel of (batch, channels, H, W), with chance `probability`.

    Early channels' means and deviations carry gain and texture, and not the lesion's shape. With two classes and a
    chance of one half they become independent of the class: the P(z) of P(Y | do(X)), in place of P(z | X).
    """
    mean = features.detach().float().mean((2, 3), keepdim=True)
    deviation = ((features.detach() - mean).square().mean((2, 3), keepdim=True) + 1e-6).sqrt()
    standardised = F.group_norm(features, features.shape[1], eps=1e-6)  # (F − μ) / σ, with a quick backward pass
    borrowed = torch.addcmul(mean[donors].to(features.dtype), standardised, deviation[donors].to(features.dtype))
    borrows = torch.rand(len(features), 1, 1, 1, device=features.device) < probability
    return torch.where(borrows, borrowed.to(features.dtype), features)
