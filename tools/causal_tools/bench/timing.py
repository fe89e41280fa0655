"""Timing work on a device, and a trainer to time."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from monai.bundle import ConfigWorkflow

from causal_imaging.bundle.commands import open_workflow
from causal_imaging.cases.phantom import write_phantom
from causal_imaging.errors import plain_user_errors


def clock(device: torch.device) -> float:
    """The time at which the device has finished what is queued."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def seconds(work: Callable[[], object], device: torch.device) -> float:
    started = clock(device)
    work()
    return clock(device) - started


def gpu_name(device: torch.device) -> str | None:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else None


@contextmanager
def phantom_training(
    bundle: str, overlays: Sequence[str], settings: dict[str, Any], **phantom: Any
) -> Iterator[ConfigWorkflow]:
    """The bundle's real train config on a phantom, less the handlers that validate, log and save."""
    with TemporaryDirectory() as folder, plain_user_errors():
        table = write_phantom(Path(folder), test_fraction=0, **phantom)
        fixed = {"dataset_dir": folder, "cases": table, "validation_fraction": 0, "train#handlers": []}
        yield open_workflow(bundle, "train", overlays, **settings | fixed)
