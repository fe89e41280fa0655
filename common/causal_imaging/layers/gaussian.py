"""Gaussian self-modelling (GSm): confounders as K independent Gaussians. MAMBO-NET, Eq. 2 to 5."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

# Keeps the variance ratio in the divergence finite in single precision.
_LOG_DEVIATION_LIMIT = 6.0


@dataclass(frozen=True)
class Gaussian:
    """K independent normal distributions per case. Both tensors are (batch, K)."""

    mean: Tensor
    log_deviation: Tensor

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """z = ε·σ + μ with ε ~ N(0, 1) (Eq. 3), so that gradients reach μ and σ."""
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return noise * self.log_deviation.exp() + self.mean

    def divergence_from(self, other: "Gaussian") -> Tensor:
        """KL(self ‖ other) for each case and dimension, (batch, K). Eq. 5 is its mean."""
        log_ratio = self.log_deviation - other.log_deviation
        distance = (self.mean - other.mean) * (-other.log_deviation).exp()
        return ((2 * log_ratio).exp() + distance.square() - 1) / 2 - log_ratio


class GaussianSelfModelling(nn.Module):
    """Global average pooling and a linear layer: features (batch, channels, ...) to K means and deviations.

    On an image's features it gives the prior (Eq. 2), on a mask's the posterior (Eq. 4).
    """

    def __init__(self, channels: int, latent_size: int = 128) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, 2 * latent_size)

    def forward(self, features: Tensor) -> Gaussian:
        pooled = features.flatten(2).mean(2) if features.ndim > 2 else features
        mean, log_deviation = self.linear(pooled).float().chunk(2, dim=1)
        return Gaussian(mean, log_deviation.clamp(-_LOG_DEVIATION_LIMIT, _LOG_DEVIATION_LIMIT))
