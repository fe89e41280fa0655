import re

import numpy as np
import pytest
import torch
from PIL import Image
from tests.running import read_metrics, read_rows, run, train

from causal_imaging.bundle.commands import open_workflow
from causal_imaging.cases.phantom import write_phantom
from causal_imaging.engines.samples import collate
from causal_tools.export import export
from mambo_net.presence import Familiarity


def screening_of(bundle):
    return re.search(r"Screening for normal scans \| (.+) \|", (bundle / "docs/README.md").read_text())[1]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    table = write_phantom(tmp_path_factory.mktemp("mixed"), 160, size=64, normal_fraction=0.35)
    return {"dataset_dir": table.parent, "cases": table}


@pytest.fixture(scope="module")
def screening_run(mixed, tmp_path_factory):
    settings = {"epochs": 25, "learning_rate": 3e-3, "validation_fraction": 0.25}
    return train("mambo_net", tmp_path_factory.mktemp("screening") / "run", **mixed, **settings, image_size=32)


def test_familiarity_knows_which_directions_the_training_scans_vary_in():
    torch.manual_seed(0)
    along = torch.tensor([1.0, 1.0, 0.0])
    familiarity, textures = Familiarity(3), 5 + torch.randn(600, 1) * along + 0.05 * torch.randn(600, 3)
    assert not familiarity(textures).any()
    familiarity.fit(textures[:300])
    assert familiarity(textures[300:]).mean() > 0.95
    assert familiarity(5 + torch.tensor([[2.0, 2, 0], [1, -1, 0]])).tolist() == [1, 0]


def test_screening_clears_normal_scans(screening_run, mixed, tmp_path):
    assert screening_of(screening_run).startswith("on")
    screened = read_metrics(run(screening_run, "evaluate", tmp_path / "on", **mixed))
    unscreened = read_metrics(run(screening_run, "evaluate", tmp_path / "off", **mixed, presence_threshold=0))
    assert screened["false_alarm_rate"]["value"] < unscreened["false_alarm_rate"]["value"]


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_an_exported_network_withholds_masks_too(screening_run, mixed, tmp_path):
    export(screening_run, tmp_path, "torchscript", presence_threshold=0.999)
    samples = open_workflow(screening_run, "inference", **mixed, split="test").dataset
    with torch.no_grad():
        logits, _, screened = torch.jit.load(tmp_path / "model.ts")(collate(list(samples))["image"] / 255)
    assert screened.mean() > 0.5 and logits[screened == 1].max() < 0


def test_no_mask_is_withheld_on_another_scanners_pictures(screening_run, mixed, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for file in sorted((mixed["dataset_dir"] / "benign").glob("*[0-9].png"))[:4]:
        picture = np.array(Image.open(file))
        Image.fromarray(picture).save(scans / f"own_{file.name}")
        picture[:, ::2] = 0
        Image.fromarray(picture).save(scans / f"other_{file.name}")
    out = run(screening_run, "inference", tmp_path / "out", dataset_dir=scans, presence_threshold=0.999)
    rows = {(row["image"][:3], row["screened"], row["area_px"] != "0") for row in read_rows(out / "predictions.csv")}
    assert ("own", "1", False) in rows and ("oth", "0", True) in rows
    assert not any(name == "oth" and screened == "1" for name, screened, _ in rows)


def test_screening_stays_off_where_it_would_cost_lesions_or_has_nothing_to_learn_from(mixed, mambo_run, tmp_path):
    unsure = train("mambo_net", tmp_path / "run", **mixed, epochs=1, validation_fraction=0.25, presence_threshold=0.99)
    assert screening_of(unsure).startswith("off, since it would withhold")
    assert {row["screened"] for row in read_rows(unsure / "validation/predictions.csv")} == {"0"}
    assert screening_of(mambo_run) == "off, with fewer than 10 normal training scans"
