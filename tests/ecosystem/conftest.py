import os

import pytest
from tests.running import run

# Both libraries would otherwise report to their makers.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1")


@pytest.fixture(scope="session")
def mambo_answers(tmp_path_factory, mambo_run, stills):
    """What the inference config writes for the stills. Every other route must give the same."""
    return run(mambo_run, "inference", tmp_path_factory.mktemp("answers"), **stills)


@pytest.fixture(scope="session")
def ceus_answers(tmp_path_factory, ceus_run, exams):
    return run(ceus_run, "inference", tmp_path_factory.mktemp("answers"), **exams)
