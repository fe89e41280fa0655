"""Back-door and front-door adjustment in a stock MONAI DenseNet, trained on synthetic cases."""

import numpy as np
import torch
from monai.networks.nets import DenseNet

from causal_imaging.cases.phantom import phantom_cases
from causal_imaging.layers import BackdoorAdjustment, FactorDictionary, FrontdoorAdjustment


class Adjust(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dictionary = FactorDictionary(classes=2, entries=4, factor_width=8)
        self.backdoor, self.frontdoor = BackdoorAdjustment(width, 8), FrontdoorAdjustment(width, 8)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        tokens, entries = features.flatten(2).mT, self.dictionary()  # (batch, pixels, width) and (2 × 4, 8)
        return (self.backdoor(tokens, entries) + self.frontdoor(tokens, entries)).mT.reshape(features.shape)


cases = list(phantom_cases(32, size=32))
images = torch.tensor(np.stack([case.image for case in cases])).permute(0, 3, 1, 2) / 255
labels = torch.tensor([int(case.diagnosis == "malignant") for case in cases])

network = DenseNet(spatial_dims=2, in_channels=3, out_channels=2, block_config=(2, 2))
network.features.append(adjust := Adjust(network.class_layers.out.in_features))
adjust.dictionary.fit([[case.mask.mean(), case.image.mean()] for case in cases], labels)  # training cases only

optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
for _ in range(20):
    optimizer.zero_grad()
    (loss := torch.nn.functional.cross_entropy(network(images), labels)).backward()
    optimizer.step()
print(f"Training loss on synthetic cases: {loss.item():.3f}")
