import pytest
import torch

from causal_imaging.components import CaseInferer
from causal_imaging.networks.contract import CaseNetwork


class Brightness(CaseNetwork):
    """Bright is lesion. It keeps what it was shown, and gives whatever further outputs it was made with."""

    def __init__(self, **outputs):
        super().__init__()
        self.shown, self.outputs = [], {name: torch.tensor(value) for name, value in outputs.items()}

    def forward_cases(self, batch):
        self.shown.append(batch)
        pictures = {"mask": batch["image"]} | ({"video_mask": batch["video"][:, 0]} if "video" in batch else {})
        return {f"{name}_logits": 20 * picture[:, :1] - 10 for name, picture in pictures.items()} | self.outputs


def square(top, left, side=16):
    picture = torch.zeros(1, 3, 128, 128)
    picture[..., top : top + side, left : left + side] = 1
    return picture


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("corner", [(20, 90), (0, 0), (112, 50)])
def test_the_close_up_fills_more_of_the_view_and_is_put_back_in_place(flip, corner):
    picture, network = square(*corner), Brightness()
    logits = CaseInferer(64, flip, close_up=True)(picture, network)["mask_logits"]
    first, second = (batch["image"] for batch in network.shown)
    assert first.shape == second.shape == (1, 3, 64, 64)
    assert second.mean() > 8 * first.mean()
    assert torch.equal(logits > 0, picture[:, :1] > 0)


def test_the_mirror_image_is_turned_back_before_it_is_averaged():
    picture, network = square(20, 90), Brightness()
    assert torch.equal(CaseInferer(flip=True)(picture, network)["mask_logits"], 20 * picture[:, :1] - 10)
    assert torch.equal(network.shown[1]["image"], picture.flip(3))


def test_a_clip_gets_a_close_up_of_its_own_lesion():
    network = Brightness()
    CaseInferer(64, close_up=True)({"image": square(20, 90), "video": square(80, 20)[:, None]}, network)
    torch.testing.assert_close(network.shown[1]["video"][:, 0], network.shown[1]["image"], atol=1e-3, rtol=0)


def test_where_nothing_is_found_the_close_up_is_of_the_most_suspicious_place():
    network = Brightness()
    logits = CaseInferer(64, close_up=True)(0.3 * square(20, 90), network)["mask_logits"]
    assert network.shown[1]["image"][0, 0, 32, 32] == pytest.approx(0.3)
    assert logits.max() < 0


@pytest.mark.parametrize(
    ("presence", "screened", "threshold", "is_kept"),
    [(1.0, 1.0, 0.9, False), (3.0, 1.0, 0.9, True), (1.0, 0.0, 0.9, True), (-30.0, 1.0, 0, True)],
)
def test_a_mask_is_withheld_only_under_the_threshold_and_on_a_screened_scan(presence, screened, threshold, is_kept):
    network = Brightness(presence_logits=[[presence]], screened=[screened])
    outputs = CaseInferer(presence_threshold=threshold)(square(20, 90), network)
    assert (outputs["mask_logits"] > 0).sum() == 16 * 16 * is_kept
    assert outputs["screened"].item() == (screened and threshold > 0)
