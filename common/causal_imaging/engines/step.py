"""One training step: forward, loss, backward and update. On a GPU it is replayed as one CUDA graph."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from causal_imaging.networks.contract import Tensors, loss_terms

logger = logging.getLogger(__name__)

Step = Callable[[Tensors], Tensors]
_WARM_UP_STEPS = 3


class BatchLoss(nn.Module):
    """Network and loss as one module, for `torch.compile` and DistributedDataParallel. The loss runs in fp32."""

    def __init__(
        self, network: nn.Module, inferer: Callable[..., Tensors], loss: Callable[..., Any], bfloat16: bool
    ) -> None:
        super().__init__()
        self.network, self.inferer, self.loss, self.autocasts = network, inferer, loss, bfloat16

    def forward(self, batch: Tensors) -> Tensors:
        if "image" in batch:
            batch = batch | {"image": batch["image"].contiguous(memory_format=torch.channels_last)}
        device = next(iter(batch.values())).device
        # Autocast's cache of weights would outlive a graph's capture.
        with torch.autocast(device.type, torch.bfloat16, enabled=self.autocasts, cache_enabled=False):
            outputs = self.inferer(batch, self.network)
        return loss_terms(self.loss, {key: value.float() for key, value in outputs.items()}, batch)


class EagerStep:
    """Returns the loss's terms and their sum, `loss`, without reading them from the device."""

    def __init__(self, model: nn.Module, optimizer: Optimizer, gradient_limit: float | None) -> None:
        self.model, self.optimizer, self.gradient_limit = model, optimizer, gradient_limit
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def __call__(self, batch: Tensors) -> Tensors:
        self.optimizer.zero_grad(set_to_none=True)
        terms = self.model(batch)
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        if self.gradient_limit:
            nn.utils.clip_grad_norm_(self.parameters, self.gradient_limit, foreach=True)
        self.optimizer.step()
        return {name: term.detach() for name, term in {"loss": loss, **terms}.items()}


def make_capturable(optimizer: Optimizer, device: torch.device) -> bool:
    """Keep the optimiser's step count and learning rate on the GPU. False where it cannot work that way."""
    if not all(group.get("fused") or "capturable" in group for group in optimizer.param_groups):
        return False
    for group in optimizer.param_groups:
        group["lr"] = torch.tensor(float(group["lr"]), device=device)
        if "capturable" in group:
            group["capturable"] = True
    return True


class CapturedStep:
    """Runs a few real steps to warm up, captures the next, and replays it from then on.

    Where a user's network or loss waits for the host or cannot be captured, it stays eager and the log says why.
    """

    def __init__(self, step: EagerStep) -> None:
        self.step = step
        self.graph: torch.cuda.CUDAGraph | None = None
        self._calls, self._given_up = 0, False
        self._stream = torch.cuda.Stream()
        self._rates = [group["lr"] for group in step.optimizer.param_groups]

    def __call__(self, batch: Tensors) -> Tensors:
        self._calls += 1
        self._keep_rates_on_device()
        if self._calls <= _WARM_UP_STEPS:
            return self._warm_up(batch)
        if self.graph is None and not self._given_up:
            self._capture(batch)
        if self.graph is None:
            return self.step(batch)
        for key, value in batch.items():
            self._inputs[key].copy_(value)
        self.graph.replay()
        return {name: term.clone() for name, term in self._outputs.items()}

    def _keep_rates_on_device(self) -> None:
        """The graph reads these very tensors, and ignite's schedulers put a number in their place."""
        for group, rate in zip(self.step.optimizer.param_groups, self._rates, strict=True):
            if group["lr"] is not rate:
                group["lr"] = rate.fill_(float(group["lr"]))

    def _warm_up(self, batch: Tensors) -> Tensors:
        # A failed capture can leave CUDA's generator unusable, so look for host syncs before trying.
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn" if self._calls == _WARM_UP_STEPS else "default")
            try:
                terms = self.step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        if syncs := [warning for warning in caught if "called a synchronizing" in str(warning.message)]:
            self._give_up(f"{syncs[0].filename}:{syncs[0].lineno} waits for the host")
        return terms

    def _capture(self, batch: Tensors) -> None:
        self._inputs = {key: value.clone() for key, value in batch.items()}
        graph = torch.cuda.CUDAGraph()
        self.step.optimizer.zero_grad(set_to_none=True)
        try:
            # A capture that fails does not switch back to the earlier stream by itself.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._outputs = self.step(self._inputs)
            self.graph = graph
        except RuntimeError as error:
            self._give_up(str(error.__context__ or error).splitlines()[0])

    def _give_up(self, reason: str) -> None:
        self._given_up = True
        logger.warning("Training without a CUDA graph: %s.", reason)
