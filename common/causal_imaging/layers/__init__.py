"""The causal layers, as plain `nn.Module`s that fit into any network."""

from causal_imaging.layers.backdoor import BackdoorAdjustment
from causal_imaging.layers.dictionary import FactorDictionary
from causal_imaging.layers.frontdoor import FrontdoorAdjustment
from causal_imaging.layers.gaussian import Gaussian, GaussianSelfModelling
from causal_imaging.layers.intervention import LatentIntervention

__all__ = [
    "BackdoorAdjustment",
    "FactorDictionary",
    "FrontdoorAdjustment",
    "Gaussian",
    "GaussianSelfModelling",
    "LatentIntervention",
]
