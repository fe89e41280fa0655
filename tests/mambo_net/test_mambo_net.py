import re

import numpy as np
import pytest
import torch
from scipy import ndimage
from tests.running import read_metrics, run, train
from torch.utils.flop_counter import FlopCounterMode

from causal_imaging.bundle.commands import open_workflow
from causal_imaging.errors import UserError
from mambo_net import MamboLoss, MamboNet
from mambo_net.loss import sobel_band
from mambo_net.unext import shift_groups

SMALL = {"encoder": "test_convnext", "pretrained": False}
LONGER = {"epochs": 40, "learning_rate": 3e-3, "validation_fraction": 0.3}


@pytest.fixture
def batch():
    torch.manual_seed(0)
    mask = torch.zeros(3, 1, 64, 64)
    mask[0, 0, 10:30, 20:50] = mask[1, 0, 40:60, :12] = 1
    return {"image": torch.rand(3, 3, 64, 64), "mask": mask}


def test_the_bare_backbone_is_the_published_unext():
    network = MamboNet("unext", gsm=False, cibm=False, presence_head=False).eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.rand(1, 3, 256, 256))
    assert sum(parameter.numel() for parameter in network.parameters()) == 1_471_921
    assert counter.get_total_flops() / 2e9 == pytest.approx(0.58, abs=0.06)


def test_channel_groups_shift_by_minus_two_to_two():
    features = torch.zeros(1, 5, 7, 7)
    features[..., 3, 3] = 1
    assert shift_groups(features, 2)[0].nonzero().tolist() == [[group, group + 1, 3] for group in range(5)]
    assert shift_groups(features, 3)[0].nonzero().tolist() == [[group, 3, group + 1] for group in range(5)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gsm": False},
        {"cibm": False},
        {"gsm": False, "cibm": False},
        {"encoder": "unext", "latent_size": 16},
        {"prior_encoder": "test_resnet", "posterior_encoder": "test_convnext", "posterior_pretrained": False},
    ],
    ids=str,
)
def test_every_parameter_of_every_ablation_learns(settings, batch):
    network = MamboNet(**SMALL | settings)
    sum(MamboLoss(free_bits=0)(network.forward_cases(batch), batch).values()).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []
    assert len(network.interventions) == len(network.stages)


def test_only_a_pretrained_encoders_depthwise_filters_are_frozen():
    parameters = dict(MamboNet("test_convnext").named_parameters())
    frozen = {name for name, parameter in parameters.items() if not parameter.requires_grad}
    assert frozen == {name for name in parameters if ".conv_dw." in name} != set()


def test_prediction_is_deterministic_and_sampling_the_prior_differs_from_it(batch):
    network, image = MamboNet(**SMALL).eval(), batch["image"][:, :, :50]
    assert network(image).shape == (3, 1, 50, 64)
    assert torch.equal(network(image), network(image))
    assert torch.equal(network.sample_probabilities(image), network.sample_probabilities(image))
    assert not torch.allclose(network.sample_probabilities(image), network(image).sigmoid())


def test_the_band_is_where_scipys_sobel_gradient_is_not_zero(batch):
    for mask, band in zip(batch["mask"][:, 0].numpy(), sobel_band(batch["mask"])[:, 0], strict=True):
        np.testing.assert_array_equal(band, np.hypot(*(ndimage.sobel(mask, axis) for axis in (0, 1))) > 0)


def test_the_papers_four_terms_match_their_equations(batch):
    logits, mask, divergence = torch.randn(1, 1, 64, 64), batch["mask"][:1], torch.rand(1, 8)
    terms = MamboLoss(boundary_weight=1, free_bits=0)({"mask_logits": logits, "divergence": divergence}, {"mask": mask})
    p, y = logits.sigmoid().numpy()[0, 0], mask.numpy()[0, 0]
    entropy = -(y * np.log(p) + (1 - y) * np.log(1 - p))
    band = np.hypot(ndimage.sobel(y, 0), ndimage.sobel(y, 1)) > 0
    expected = {
        "bce": entropy.mean(),
        "dice": 1 - 2 * (y * p).sum() / (y.sum() + p.sum()),
        "boundary": ((1 + (p[band] - p[band].mean()) ** 2) * entropy[band]).mean(),
        "kl": divergence.mean().item(),
    }
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, abs=1e-3)


def test_a_lenient_loader_cannot_load_other_weights_in_silence():
    with pytest.raises(UserError, match="do not fit"):
        MamboNet(**SMALL).load_state_dict(MamboNet(**SMALL, gsm=False).state_dict(), strict=False)


def test_a_short_training_learns_to_outline_unseen_phantoms(mambo_run, stills, tmp_path):
    assert read_metrics(run(mambo_run, "evaluate", tmp_path, **stills))["dice"]["value"] > 0.6


def test_the_default_keeps_more_of_the_latent_active_than_the_published_loss(stills, tmp_path):
    def active(name, **settings):
        card = train("mambo_net", tmp_path / name, **stills, **LONGER, **settings) / "docs" / "README.md"
        return int(re.search(r"Active latent dimensions \| (\d+) of 128", card.read_text())[1])

    assert active("default") > active("published", anchor_latent=False, **{"loss#free_bits": 0}) + 16


def test_paper_json_trains_unext_with_sgd_and_two_vgg_backbones(stills, tmp_path):
    paper = open_workflow("mambo_net", "train", ["paper.json"], device="cpu").network_def
    assert (paper.prior.encoder.name, paper.posterior.encoder.name) == ("vgg16_bn.tv_in1k",) * 2
    backbones = {
        f"{part}_{key}": value
        for part in ("prior", "posterior")
        for key, value in [("encoder", "test_resnet"), ("pretrained", False)]
    }
    trained = train("mambo_net", tmp_path, overlays=["paper.json"], **stills, **backbones, encoder="unext", epochs=1)
    assert "torch.optim.SGD" in (trained / "configs" / "train.json").read_text()
    assert (trained / "curves.csv").read_text().splitlines()[0].endswith("loss_bce,loss_dice,loss_boundary,loss_kl")
