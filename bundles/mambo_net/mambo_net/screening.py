"""Letting the presence head withhold masks, but only where training has shown that to be safe."""

import math

import torch
from ignite.engine import Events
from monai.networks import eval_mode

from causal_imaging.engines.cache import CachedBatches
from causal_imaging.engines.history import History
from causal_imaging.engines.inferer import CaseInferer
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.networks.contract import Tensors
from mambo_net.network import MamboNet

_FEWEST_NORMAL, _FEWEST_LESIONS, _MOST_WITHHELD = 10, 10, 0.15


class Screening:
    """A trainer's handler. It fits the network's `familiarity` to the training scans, and says so in the model card.

    Args:
        batches: the validation cases, on which withholding must prove to spare the lesions.
        inferer: as used for prediction, with its `presence_threshold`.
    """

    def __init__(self, batches: CachedBatches, inferer: CaseInferer, history: History) -> None:
        self.batches, self.inferer, self.history = batches, inferer, history

    def attach(self, trainer: FastTrainer) -> None:
        if isinstance(network := trainer.network, MamboNet) and network.presence:
            trainer.add_event_handler(Events.COMPLETED, self._complete, network)

    def _complete(self, trainer: FastTrainer, network: MamboNet) -> None:
        with eval_mode(network):
            outcome = self._screen(network, CachedBatches(trainer.batches.dataset, self.batches.batch_size))
        self.history.results["Screening for normal scans"] = outcome

    def _screen(self, network: MamboNet, training: CachedBatches) -> str:
        network.familiarity.forget()  # weights to fine-tune from bring their own
        if self.inferer.presence_cut == -math.inf:
            return "off, since presence_threshold is 0"
        if sum(int((~_has_lesion(batch)).any(1).sum()) for batch in training) < _FEWEST_NORMAL:
            return f"off, with fewer than {_FEWEST_NORMAL} normal training scans"
        pairs = [(_has_lesion(batch), self.inferer(batch, network)["presence_logits"]) for batch in self.batches]
        # Counted by structure, so that a common one cannot vouch for a rare one.
        lesions = torch.as_tensor(sum(present.sum(0) for present, _ in pairs))
        if lesions.min() < _FEWEST_LESIONS:
            return f"off, with fewer than {_FEWEST_LESIONS} validation lesions to check it on"
        withheld = torch.cat([present & (logits < self.inferer.presence_cut) for present, logits in pairs]).sum(0)
        count = f"{withheld.sum()} of {lesions.sum()} validation lesions"
        if (withheld > _MOST_WITHHELD * lesions).any():
            return f"off, since it would withhold {count}"
        network.familiarity.fit(torch.cat([network.texture(self.inferer.whole_view(b)["image"]) for b in training]))
        return f"on, for scans like the training ones; it withholds at most {count}"


def _has_lesion(batch: Tensors) -> torch.Tensor:
    """(batch, structures)."""
    return batch["mask"].amax((2, 3)) > 0
