"""Whether a scan has a lesion at all, and whether that judgement can be trusted on it."""

import numpy as np
import torch
from sklearn.covariance import LedoitWolf
from torch import Tensor, nn

# A scan is familiar up to a tenth beyond the distance within which 99% of the training scans lie.
_QUANTILE, _ALLOWANCE = 0.99, 1.1


class PresenceHead(nn.Module):
    """The coarsest features to a logit per structure."""

    def __init__(self, channels: int, structures: int) -> None:
        super().__init__()
        self.classify = nn.Sequential(nn.LayerNorm(2 * channels), nn.Dropout(0.2), nn.Linear(2 * channels, structures))

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(torch.cat([features.mean((2, 3)), features.amax((2, 3))], dim=1)).float()


def texture(finest: Tensor) -> Tensor:
    """The finest level's channel means, which tell scanners apart."""
    return finest.float().mean((2, 3))


class Familiarity(nn.Module):
    """1 for a texture within the training scans' Mahalanobis distance, else 0. Until it is fitted, nothing is."""

    centre: Tensor
    whitening: Tensor
    limit: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels))
        self.register_buffer("limit", torch.zeros(()))

    def distance(self, textures: Tensor) -> Tensor:
        return ((textures - self.centre) @ self.whitening).square().sum(1).sqrt()

    def forward(self, textures: Tensor) -> Tensor:
        return (self.distance(textures) < self.limit).float()

    def fit(self, textures: Tensor) -> None:
        values = textures.double().cpu().numpy()
        scale = values.std(0) + 1e-6
        spreads, axes = np.linalg.eigh(LedoitWolf().fit(values / scale).covariance_)
        self.centre.copy_(textures.mean(0))
        self.whitening.copy_(torch.from_numpy(axes / np.sqrt(spreads.clip(1e-6)) / scale[:, None]))
        self.limit.copy_(_ALLOWANCE * self.distance(textures).quantile(_QUANTILE))

    def forget(self) -> None:
        self.limit.zero_()
