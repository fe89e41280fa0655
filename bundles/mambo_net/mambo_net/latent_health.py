"""Whether the latent says anything: as published, it collapses to a constant."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from ignite.engine import Events
from monai.networks import eval_mode

from causal_imaging.engines.cache import CachedBatches
from causal_imaging.engines.evaluator import hard_dice
from causal_imaging.engines.history import History
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.networks.contract import Tensors
from mambo_net.network import MamboNet

# A dimension is active when its mean varies this much between images (Burda, Grosse and Salakhutdinov 2016).
_ACTIVE_VARIANCE = 0.01


@dataclass(frozen=True)
class LatentHealth:
    """`dice_swapped` is the mean Dice when each image is decoded with the latent of another in its batch."""

    active_dimensions: int
    dimensions: int
    dice: float
    dice_swapped: float


def measure_latent(network: MamboNet, batches: Iterable[Tensors]) -> LatentHealth | None:
    """None where the network has no latent, or there are not two images to compare."""
    means, own, swapped = [], [], []
    with eval_mode(network):
        for batch in batches:
            image = batch["image"]
            features, prior = network.encode(image)
            if prior is None:
                return None
            means += list(prior.mean)
            own.append(hard_dice(network.predict(image, features, prior.mean), batch["mask"]))
            swapped.append(hard_dice(network.predict(image, features, prior.mean.roll(1, 0)), batch["mask"]))
    if len(means) < 2:
        return None
    active = torch.stack(means).var(0) > _ACTIVE_VARIANCE
    return LatentHealth(int(active.sum()), len(active), float(torch.cat(own).mean()), float(torch.cat(swapped).mean()))


class LatentCheck:
    """A trainer's handler that puts the latent's health on the validation cases into the report and the model card."""

    def __init__(self, batches: CachedBatches, history: History) -> None:
        self.batches, self.history = batches, history

    def attach(self, trainer: FastTrainer) -> None:
        trainer.add_event_handler(Events.COMPLETED, self._check)

    def _check(self, trainer: FastTrainer) -> None:
        batches = map(trainer.inferer.whole_view, self.batches)
        if isinstance(trainer.network, MamboNet) and (health := measure_latent(trainer.network, batches)):
            self.history.results |= {
                "Active latent dimensions": f"{health.active_dimensions} of {health.dimensions}",
                "Dice with own and with swapped latents": f"{health.dice:.4f} and {health.dice_swapped:.4f}",
            }
