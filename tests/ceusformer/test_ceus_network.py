import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from causal_imaging.bundle.commands import open_workflow
from causal_imaging.engines.optimisation import parameter_groups
from causal_imaging.errors import UserError
from causal_imaging.networks.encoder import Encoder
from ceusformer import CeusFormer, CeusLoss
from ceusformer.bridges import Adjustment, Dictionaries, DownBridge, UpBridge
from ceusformer.transformer import TemporalAttention, weighted_neighbours

SMALL = {"encoder": "test_convnext", "pretrained": False, "modalities": "both", "width": 16, "frames": 3}
NO_CAUSAL = {"bacl": False, "facl": False}
TABLE_5 = [
    {"contextual_attention": False, "down_bridges": False, "up_bridges": False, **NO_CAUSAL},
    {"down_bridges": False, "up_bridges": False, **NO_CAUSAL},
    {"up_bridges": False, **NO_CAUSAL},
    NO_CAUSAL,
    {"bacl": False},
    {"facl": False},
    {},
]


@pytest.fixture
def batch():
    torch.manual_seed(0)
    masks = {name: (torch.rand(2, 1, 64, 64) > 0.7).float() for name in ("mask", "video_mask")}
    flags = {f"has_{name}": torch.ones(2) for name in masks}
    pictures = {"image": torch.rand(2, 3, 64, 64), "video": torch.rand(2, 3, 3, 64, 64)}
    return {**pictures, **masks, **flags, "class_index": torch.tensor([0, 1])}


@pytest.mark.parametrize("row", TABLE_5, ids=str)
def test_in_every_ablation_row_the_diagnosis_reads_both_modalities_and_all_parameters_learn(row, batch):
    network = CeusFormer(**SMALL, **row, clip_summary=False)
    inputs = [batch[key].requires_grad_() for key in ("image", "video")]
    outputs = network.forward_cases(batch)
    assert all(g.abs().sum() > 0 for g in torch.autograd.grad(outputs["class_logits"].sum(), inputs, retain_graph=True))
    sum(CeusLoss()(outputs, batch).values()).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(("mode", "key", "mask"), [("bmode", "image", "mask"), ("contrast", "video", "video_mask")])
def test_one_modality_alone_gives_a_diagnosis_and_its_own_mask(mode, key, mask, batch):
    outputs = CeusFormer(**SMALL | {"modalities": mode}).eval().forward_cases({key: batch[key]})
    assert {name: tuple(value.shape) for name, value in outputs.items() if "logits" in name} == {
        "class_logits": (2, 2),
        f"{mask}_logits": (2, 1, 64, 64),
    }


def test_a_network_for_both_modalities_refuses_one(batch):
    with pytest.raises(UserError, match="video"):
        CeusFormer(**SMALL)(batch["image"])


def test_paper_json_costs_no_more_than_the_published_48_gmac():
    workflow = open_workflow(
        "ceusformer", "train", ["paper.json"], modalities="both", mask_heads=["mask", "video_mask"]
    )
    network = workflow.network_def.to("meta").eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.empty(1, 3, 384, 384, device="meta"), torch.empty(1, 7, 3, 384, 384, device="meta"))
    assert 40 < counter.get_total_flops() / 2e9 <= 48


def test_neighbours_are_summed_as_unfold_would():
    values, weights = torch.randn(2, 4, 5, 3, 8), torch.randn(2, 4, 5, 3, 9)
    patches = F.unfold(values.flatten(3).permute(0, 3, 1, 2), 3, padding=1).view(2, 3, 8, 9, 4, 5)
    torch.testing.assert_close(
        weighted_neighbours(values, weights), torch.einsum("ngckhw,nhwgk->nhwgc", patches, weights)
    )


def test_temporal_attention_mixes_frames_but_not_patches():
    tokens = torch.randn(1, 3, 4, 5, 8, requires_grad=True)
    TemporalAttention(8, 2)(tokens)[0, 0, 1, 2].sum().backward()
    assert tokens.grad[0].abs().sum(3).nonzero().tolist() == [[frame, 1, 2] for frame in range(3)]


def test_a_token_and_the_pixels_it_is_joined_with_cover_the_same_place():
    torch.manual_seed(0)
    features, tokens = torch.randn(1, 6, 16, 24, requires_grad=True), torch.randn(1, 2, 4, 6, 8, requires_grad=True)
    down = DownBridge(6, 8, Adjustment(8, 2, bacl=True, facl=False))
    down(features, tokens, Dictionaries(2, 2))[0, 0, 1, 4].square().sum().backward()
    rows, columns = features.grad[0].abs().sum(0).nonzero().T
    assert (rows.unique().tolist(), columns.unique().tolist()) == ([4, 5, 6, 7], [16, 17, 18, 19])

    tokens.grad = None
    up = UpBridge(6, 8, 2, Adjustment(8, 2, bacl=True, facl=False)).eval()
    up(features, tokens, Dictionaries(2, 2))[0, :, 4:8, 16:20].square().sum().backward()
    reach = tokens.grad[0].abs().sum((0, 3))
    assert divmod(reach.argmax().item(), 6) == (1, 4)
    assert reach[3].sum() == reach[:, :3].sum() == 0


@pytest.mark.parametrize("name", ["test_convnext", "resnet10t", "densenet121"])
def test_an_encoder_run_stage_by_stage_gives_timms_own_features(name):
    encoder, features = Encoder(name, pretrained=False).eval(), torch.rand(1, 3, 64, 64)
    for stage, expected in enumerate(encoder(features)):
        features = encoder.run_stage(stage, features)
        torch.testing.assert_close(features, expected)


def test_the_mask_loss_is_cross_entropy_dice_and_iou_of_the_cases_that_have_a_mask(batch):
    logits, classes = torch.randn(2, 1, 64, 64), torch.randn(2, 2)
    terms = CeusLoss(0)(
        {"class_logits": classes, "mask_logits": logits}, batch | {"has_mask": torch.tensor([0.0, 1.0])}
    )
    p, y = logits[1].sigmoid(), batch["mask"][1]
    both = (p * y).sum()
    expected = F.binary_cross_entropy(p, y) + 2 - 2 * both / (p + y).sum() - both / ((p + y).sum() - both)
    assert terms["mask"].item() == pytest.approx(expected.item(), abs=1e-3)
    binary = F.binary_cross_entropy_with_logits(classes[:, 1] - classes[:, 0], torch.tensor([0.0, 1.0]))
    assert terms["diagnosis"].item() == pytest.approx(binary.item())


def test_the_up_bridges_change_a_pretrained_pyramid_slowly_and_a_new_one_at_the_full_rate(batch):
    def added(pretrained):
        torch.manual_seed(0)
        network, sizes = CeusFormer(**SMALL | {"pretrained": pretrained}), []
        network.up[-1].register_forward_hook(lambda _, given, result: sizes.append((result - given[0]).std()))
        groups = [group | {"lr": 0.01 * group["rate_factor"]} for group in parameter_groups(network, 0.2, 0.02)]
        optimiser = torch.optim.AdamW(groups)
        for _ in range(4):
            optimiser.zero_grad()
            sum(CeusLoss()(network.forward_cases(batch), batch).values()).backward()
            optimiser.step()
        return sizes[-1]

    assert added(pretrained=True) < added(pretrained=False) / 5
