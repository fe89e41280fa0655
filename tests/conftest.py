import os
from pathlib import Path

import pytest
from hypothesis import settings
from tests.running import train

from causal_imaging.cases.phantom import write_phantom

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

REPOSITORY = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, where they lie beside the checkout."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def stills(tmp_path_factory):
    """The settings that name a phantom of B-mode pictures, a few of them normal."""
    table = write_phantom(tmp_path_factory.mktemp("stills"), 32, size=96, normal_fraction=0.15)
    return {"dataset_dir": table.parent, "cases": table}


@pytest.fixture(scope="session")
def exams(tmp_path_factory):
    """The settings that name a phantom of pictures paired with contrast clips."""
    table = write_phantom(tmp_path_factory.mktemp("exams"), 24, size=96, clips=True)
    return {"dataset_dir": table.parent, "cases": table}


@pytest.fixture(scope="session")
def mambo_run(tmp_path_factory, stills):
    """A small trained mambo_net bundle. Tests must not change it."""
    return train("mambo_net", tmp_path_factory.mktemp("mambo") / "run", **stills, epochs=12, learning_rate=3e-3)


@pytest.fixture(scope="session")
def ceus_run(tmp_path_factory, exams):
    """A small ceusformer bundle trained on both modalities. Tests must not change it."""
    return train("ceusformer", tmp_path_factory.mktemp("ceus") / "run", **exams, epochs=3)
