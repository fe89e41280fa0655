"""The library shared by the causal-imaging bundles."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from causal_imaging.predictor import Predictor

__version__ = "0.1.0"


def load(bundle: str | Path, **settings: Any) -> "Predictor":
    """A predictor for an installed bundle's name, such as "mambo_net", or for a bundle's folder."""
    from causal_imaging.predictor import Predictor  # imports MONAI, which takes seconds

    return Predictor(bundle, **settings)
