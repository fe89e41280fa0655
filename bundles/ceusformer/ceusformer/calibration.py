"""Calibrating the probability and fixing the threshold, on the validation cases."""

from collections.abc import Sequence

import torch
from ignite.engine import Events
from monai.networks import eval_mode
from scipy.special import softmax

from causal_imaging.engines.cache import CachedBatches
from causal_imaging.engines.history import History
from causal_imaging.engines.inferer import CaseInferer
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.metrics.calibration import choose_threshold, fit_calibration
from causal_imaging.transforms.diagnose import malignant_indices
from ceusformer.network import CeusFormer


def _store(network: CeusFormer, scale: float, bias: Sequence[float], threshold: float) -> None:
    network.calibration_scale.fill_(scale)
    network.calibration_bias.copy_(torch.tensor(bias))
    network.threshold.fill_(threshold)


class Calibration:
    """A trainer's handler that stores both in the network's buffers, so that they travel with the weights."""

    def __init__(
        self,
        batches: CachedBatches,
        inferer: CaseInferer,
        history: History,
        malignant: str | Sequence[str] = "malignant",
    ) -> None:
        self.batches, self.inferer, self.history, self.malignant = batches, inferer, history, malignant

    def attach(self, trainer: FastTrainer) -> None:
        if isinstance(network := trainer.network, CeusFormer):
            # Weights to fine-tune from bring their own calibration, which must not take part in training.
            trainer.add_event_handler(Events.STARTED, lambda: _store(network, 1, [0.0] * len(network.classes), 0.5))
            trainer.add_event_handler(Events.COMPLETED, lambda: self._calibrate(network))

    def _calibrate(self, network: CeusFormer) -> None:
        with eval_mode(network):
            pairs = [(self.inferer(batch, network)["class_logits"], batch["class_index"]) for batch in self.batches]
        if {index for _, truth in pairs for index in truth.tolist()} != set(range(len(network.classes))):
            self.history.results["Calibration"] = "none, since the validation cases lack a class; threshold 0.5"
            return
        logits, truth = (torch.cat(part).cpu().numpy() for part in zip(*pairs, strict=True))
        scale, bias = fit_calibration(logits, truth)
        malignant = list(malignant_indices(network.classes, self.malignant))
        risk = softmax(scale * logits + bias, axis=1)[:, malignant].sum(1)
        threshold = choose_threshold(risk) if malignant else 0.5
        _store(network, scale, bias.tolist(), threshold)
        self.history.results["Calibration"] = f"on {len(truth)} validation cases; threshold {threshold:.3f}"
