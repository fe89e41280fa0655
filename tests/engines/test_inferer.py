import torch

from causal_imaging.components import CaseInferer
from causal_imaging.networks.contract import CaseNetwork


class Brightness(CaseNetwork):
    """Logits that equal the picture, plus the width that it came at."""

    def forward_cases(self, batch):
        return {"mask_logits": batch["image"][:, :1] + batch["image"].shape[3]}


def test_the_enlarged_mirror_image_is_put_back_in_place_and_averaged():
    ramp = torch.linspace(0, 1, 64).expand(1, 3, 64, 64)
    logits = CaseInferer(flip=True, mirror_zoom=1.5)(ramp, Brightness())["mask_logits"]
    torch.testing.assert_close(logits, ramp[:, :1] + (64 + 96) / 2, atol=0.01, rtol=0)
