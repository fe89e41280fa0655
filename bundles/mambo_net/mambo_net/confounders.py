"""Where the latent comes from, and the ablations' other ways of using it."""

import torch
from torch import Tensor, nn

from causal_imaging.layers import Gaussian, GaussianSelfModelling, LatentIntervention
from causal_imaging.networks.decoder import conv_block
from causal_imaging.networks.encoder import Encoder


class SharedPrior(nn.Module):
    """The prior as a head on the segmentation encoder: fine levels carry the texture, coarse ones the anatomy."""

    def __init__(self, channels: list[int], latent_size: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in channels)
        self.head = GaussianSelfModelling(sum(channels), latent_size)

    def forward(self, image: Tensor, features: list[Tensor]) -> Gaussian:
        return self.head(torch.cat([norm(f.mean((2, 3))) for norm, f in zip(self.norms, features, strict=True)], 1))


class OwnBackbone(nn.Module):
    """A backbone of its own with a Gaussian head: the paper's GDEB on an image, or its PCB on a mask."""

    def __init__(self, encoder: str, pretrained: bool, in_channels: int, latent_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(encoder, pretrained, in_channels)
        self.head = GaussianSelfModelling(self.encoder.channels[-1], latent_size)

    def forward(self, picture: Tensor, features: list[Tensor] | None = None) -> Gaussian:
        return self.head(self.encoder(picture)[-1])


class SmallPosterior(nn.Module):
    """A posterior from three convolutions on a mask pooled to 32²; an outline needs no more."""

    def __init__(self, structures: int, latent_size: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.AdaptiveAvgPool2d(32),
            conv_block(structures, 16, stride=2),
            conv_block(16, 32, stride=2),
            conv_block(32, 32, stride=2),
            nn.Flatten(),
        )
        self.head = GaussianSelfModelling(32 * 4 * 4, latent_size)

    def forward(self, mask: Tensor) -> Gaussian:
        return self.head(self.body(mask))


class LatentConcatenation(nn.Module):
    """GSm without CIBM: the latent is concatenated to the features and mapped back linearly."""

    def __init__(self, channels: int, latent_size: int) -> None:
        super().__init__()
        # One linear map of the concatenation, written as two so that the latent is never repeated over the picture.
        self.from_features = nn.Conv2d(channels, channels, 1)
        self.from_latent = nn.Linear(latent_size, channels, bias=False)

    def forward(self, features: Tensor, latent: Tensor) -> Tensor:
        return self.from_features(features) + self.from_latent(latent)[:, :, None, None]


class SelfIntervention(nn.Module):
    """CIBM without GSm: the decoder's own pooled features stand in for the sampled latent."""

    def __init__(self, channels: int, latent_size: int) -> None:
        super().__init__()
        self.to_latent = nn.Linear(channels, latent_size)
        self.intervention = LatentIntervention(channels, latent_size)

    def forward(self, features: Tensor, latent: None) -> Tensor:
        return self.intervention(features, self.to_latent(features.mean((2, 3))))


class NoIntervention(nn.Module):
    """The backbone alone."""

    def __init__(self, channels: int, latent_size: int) -> None:
        super().__init__()

    def forward(self, features: Tensor, latent: None) -> Tensor:
        return features


def intervention_type(gsm: bool, cibm: bool) -> type[nn.Module]:
    """The four rows of the paper's Table 4."""
    if gsm:
        return LatentIntervention if cibm else LatentConcatenation
    return SelfIntervention if cibm else NoIntervention
