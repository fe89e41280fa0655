"""The causal intervention for bias mitigation (CIBM). MAMBO-NET, Eq. 10 and 11."""

import torch
from torch import Tensor, nn


class LatentIntervention(nn.Module):
    """F' = S ⊗ (F ⊕ Repeat(Ω × z)): features (batch, channels, H, W) adjusted by a latent z (batch, K).

    Ω, the `mixing_weights`, is (channels, K) with rows that sum to 1. The channel weights S come from the
    concatenation of F and Repeat(Ω × z), through pooling, two 1×1 convolutions with a GELU between, and a sigmoid.
    """

    def __init__(self, channels: int, latent_size: int = 128) -> None:
        super().__init__()
        # Rows that start near uniform would all give the same average of z.
        self.mixing_logits = nn.Parameter(2 * torch.randn(channels, latent_size))
        self.channel_weights = nn.Sequential(
            nn.Linear(2 * channels, channels), nn.GELU(), nn.Linear(channels, channels), nn.Sigmoid()
        )

    def start_open(self) -> None:
        """Start S near 1 rather than one half."""
        nn.init.constant_(self.get_parameter("channel_weights.2.bias"), 4)

    def mixing_weights(self) -> Tensor:
        return self.mixing_logits.softmax(dim=1)

    def forward(self, features: Tensor, latent: Tensor) -> Tensor:
        mixture = (latent @ self.mixing_weights().T).to(features.dtype)
        weights = self.channel_weights(torch.cat([features.mean((2, 3)), mixture], dim=1))
        return weights[:, :, None, None] * (features + mixture[:, :, None, None])
