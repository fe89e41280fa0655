"""TorchScript by tracing. The networks pass records and dictionaries about, which its compiler does not take.

PyTorch is retiring `torch.jit`, so importing this module and training do not touch it, and predicting can do without.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

import torch
from torch import Tensor, nn


@contextmanager
def quiet_tracing() -> Iterator[None]:
    """Without PyTorch's notes on TorchScript's deprecation and on what a trace holds constant."""
    with warnings.catch_warnings(), torch.no_grad():
        for category in (torch.jit.TracerWarning, DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", "Constant folding")
        yield


def trace(network: nn.Module, inputs: tuple[Tensor, ...]) -> nn.Module:
    with quiet_tracing():
        return torch.jit.trace(network, inputs, check_trace=False)


def scriptable(network: nn.Module, inputs: tuple[Tensor, ...]) -> nn.Module:
    """A trace inside a plain module, which `torch.jit.script` accepts. It takes one or two inputs."""
    traced = trace(network, inputs)
    return _OneInput(traced) if len(inputs) == 1 else _TwoInputs(traced)


class _OneInput(nn.Module):
    def __init__(self, traced: nn.Module) -> None:
        super().__init__()
        self.traced = traced

    def forward(self, image: Tensor) -> Tensor:
        return self.traced(image)


class _TwoInputs(_OneInput):
    def forward(self, image: Tensor, video: Tensor) -> Tensor:  # type: ignore[override]
        return self.traced(image, video)


def branches_on_size(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keep the function's branches in a trace, so that it holds for any picture size. ONNX files have one size."""

    @wraps(function)
    def call(*tensors: Tensor) -> Tensor:
        is_traced = isinstance(tensors[0].shape[0], Tensor)  # a trace records sizes as tensors
        is_kept = is_traced and not torch.onnx.is_in_onnx_export()
        return (torch.jit.script(function) if is_kept else function)(*tensors)

    return call
