"""Parameter groups and the learning-rate schedule."""

import math
from dataclasses import dataclass
from typing import Any

from torch import nn

from causal_imaging.networks.encoder import Encoder


def pretrained_encoders(network: nn.Module) -> list[Encoder]:
    return [module for module in network.modules() if isinstance(module, Encoder) and module.pretrained]


def parameter_groups(network: nn.Module, pretrained_factor: float = 0.2) -> list[dict[str, Any]]:
    """Pretrained encoders learn more slowly than the rest, and biases and norms are spared weight decay.

    The trainer multiplies the optimiser's learning rate by each group's `rate_factor`.
    """
    pretrained = {parameter for encoder in pretrained_encoders(network) for parameter in encoder.parameters()}
    groups: dict[tuple[bool, bool], dict[str, Any]] = {}
    for parameter in network.parameters():
        is_slow, decays = parameter in pretrained, parameter.ndim > 1
        options = {"rate_factor": pretrained_factor if is_slow else 1} | ({} if decays else {"weight_decay": 0})
        groups.setdefault((is_slow, decays), {"params": [], **options})["params"].append(parameter)
    return list(groups.values())


@dataclass(frozen=True)
class CosineSchedule:
    """The factor on the learning rate at a share of the run: a straight rise over `warm_up`, then half a cosine."""

    warm_up: float = 0.06

    def __call__(self, progress: float) -> float:
        return min(1, progress / self.warm_up if self.warm_up else 1) * (1 + math.cos(math.pi * progress)) / 2
