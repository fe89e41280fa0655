"""MONAI's supervised evaluator, for validation on cached batches and for prediction on files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from ignite.metrics import Average, Metric
from monai.engines import IterationEvents, SupervisedEvaluator
from torch import nn

from causal_imaging.cases.case import Case
from causal_imaging.engines.aiming import AimingReader
from causal_imaging.engines.devices import as_device, rank, rank_count
from causal_imaging.engines.graphs import CudaGraphed
from causal_imaging.engines.history import by_stage
from causal_imaging.engines.inferer import CaseInferer
from causal_imaging.engines.memory import reusing_memory
from causal_imaging.engines.onnx_runtime import OnnxNetwork
from causal_imaging.engines.prompting import follow_prompts
from causal_imaging.networks.contract import NO_LESION, Tensors
from causal_imaging.samples import CaseReader, Sample, collate, stream_samples, to_unit_range


class CaseStream:
    """Cases read from their files as they are needed.

    Args:
        with_truth: also read the true masks, to score against.
        shard: under `torchrun`, take this rank's part of the cases.
    """

    def __init__(
        self,
        data: Sequence[Case],
        reader: CaseReader,
        transform: Callable[[Sample], Sample],
        with_truth: bool = False,
        shard: bool = True,
    ) -> None:
        self.data, self.reader, self.transform, self.with_truth, self.shard = data, reader, transform, with_truth, shard
        self.mine = data[rank() :: rank_count()] if shard else data

    def __iter__(self) -> Iterator[Sample]:
        return stream_samples(self.mine, AimingReader(self.reader), self.transform, self.with_truth)


class SampleBatches:
    """Lists of samples. The last one is short, and may be empty, so an engine has at least one iteration.

    A sample that `waits` for a later one is in the same list, however long that gets.
    """

    def __init__(self, dataset: Iterable[Sample], batch_size: int) -> None:
        self.dataset, self.batch_size = dataset, batch_size

    def __iter__(self) -> Iterator[list[Sample]]:
        batch: list[Sample] = []
        for sample in self.dataset:
            batch.append(sample)
            is_open = sample.get("waits") or ("aim" in sample and sample["more_views"])
            if len(batch) >= self.batch_size and not is_open:
                yield batch
                batch = []
        yield batch


class SamplePredictor:
    """Gives each sample the network's outputs for it, as arrays. Samples with an `error` pass through.

    Args:
        onnx_runtime: on a CPU, let ONNX Runtime take over the network's passes. An inferer of the user's own may use
            any part of the network, and so gets the network itself.
    """

    def __init__(
        self, network: nn.Module, inferer: Callable[..., Tensors], device: torch.device, onnx_runtime: bool = False
    ) -> None:
        converts = onnx_runtime and device.type == "cpu" and type(inferer) is CaseInferer
        stand_in = OnnxNetwork(network) if converts else None

        def infer(batch: Tensors) -> Tensors:
            with stand_in.for_a_batch() if stand_in else nullcontext(network) as used:
                return inferer(to_unit_range(batch, device), used)

        self.network, self.inferer, self.device = network, inferer, device
        self.infer = CudaGraphed(infer, "Predicting", device) if device.type == "cuda" else infer

    def __call__(self, samples: list[Sample]) -> list[Sample]:
        readable = [sample for sample in samples if "error" not in sample]
        if plain := [sample for sample in readable if "aim" not in sample]:
            for name, values in self._outputs(collate(plain)).items():
                for sample, value in zip(plain, values, strict=True):
                    sample[name] = value
        follow_prompts([sample for sample in readable if "aim" in sample], self._outputs, self.inferer)
        return samples

    def _outputs(self, batch: Tensors) -> dict[str, np.ndarray]:
        # The caller's own modes would change the result, and a graph would keep them for later callers.
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            outputs = self.infer({key: value.to(self.device) for key, value in batch.items()})
        return {name: values.float().cpu().numpy() for name, values in outputs.items()}


class CaseEvaluator(SupervisedEvaluator):
    """Predicts without autocast, so that a scan's result hardly depends on the hardware or on its batch.

    Its output is a list of samples for `SampleBatches`, and one dictionary of tensors for cached batches.
    """

    def __init__(
        self,
        device: torch.device | str,
        val_data_loader: Iterable[Any],
        network: nn.Module,
        inferer: CaseInferer | None = None,
        key_val_metric: dict[str, Metric] | None = None,
        val_handlers: Sequence[Any] | None = None,
        onnx_runtime: bool = False,
    ) -> None:
        super().__init__(
            as_device(device),
            val_data_loader,
            network,
            inferer=inferer or CaseInferer(),
            key_val_metric=key_val_metric,
            val_handlers=by_stage(val_handlers or ()),
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # ignite would log each error before it is raised
        self.predict = SamplePredictor(network, self.inferer, self.state.device, onnx_runtime)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if self.state.epoch_length != 0:  # validation_fraction 0 is a choice, not a cause for MONAI's warning
            with self.mode(self.network), reusing_memory(self.state.device):
                super().run(global_epoch)

    def _iteration(self, engine: Engine, batchdata: Any) -> Any:
        if isinstance(batchdata, list):
            self.state.output = self.predict(batchdata)
        else:
            self.state.output = batchdata | self.inferer(batchdata, self.network)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output


class _KnownMean(Average):
    """The mean of a value per case, or NaN where no case has one."""

    def update(self, output: Any) -> None:
        if len(output):
            super().update(output[:, None].float().cpu())

    def compute(self) -> float:
        return float(self.accumulator / self.num_examples) if self.num_examples else float("nan")


def hard_dice(logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Dice of every case and structure that has a lesion, a miss counting 0."""
    predicted, truth = logits > 0, mask > 0.5
    dice = 2 * (predicted & truth).sum((2, 3)) / (predicted.sum((2, 3)) + truth.sum((2, 3)))
    return dice[truth.flatten(2).any(2)]


def cached_dice() -> Metric:
    """Mean Dice at the network's size, to watch training by."""
    return _KnownMean(lambda output: hard_dice(output["mask_logits"], output["mask"]))


def cached_accuracy() -> Metric:
    """Accuracy on the lesions before calibration, to watch training by."""

    def is_right(output: Tensors) -> torch.Tensor:
        truth = output["class_index"]
        return (output["class_logits"].argmax(1) == truth)[truth != NO_LESION]

    return _KnownMean(is_right)
