import json

import pytest
from tests.running import BUNDLES

from causal_tools.study.methods import training_text


@pytest.fixture
def config():
    return json.loads((BUNDLES / "mambo_net/configs/train.json").read_text()) | {"ultrasound": True}


@pytest.mark.parametrize(("epochs", "kept"), [(45, "mean of the last 22 epochs'"), (3, "the last epoch's")])
def test_the_methods_say_which_weights_were_kept(epochs, kept, config):
    assert kept in training_text("MAMBO-NET", config | {"epochs": epochs}, {})


def test_the_methods_name_only_the_augmentation_that_ran(config):
    assert "RandomAcoustics" in training_text("MAMBO-NET", config, {})
    assert "RandomAcoustics" not in training_text("MAMBO-NET", config | {"ultrasound": False}, {})
    config["augmentation"]["transforms"][0]["_disabled_"] = "true"
    assert "BorrowedMarks" not in training_text("MAMBO-NET", config, {})
