"""The stock MONAI pipeline, as its tutorials set it up, on our network and with like augmentation to ours."""

import logging
import math
import os
from collections.abc import Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from ignite.engine import Events
from monai import transforms
from monai.bundle import ConfigParser
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor, decollate_batch
from monai.engines import SupervisedTrainer
from monai.losses import DiceCELoss
from torch import nn

from causal_imaging.engines.optimisation import pretrained_encoders
from causal_tools.bench.peers import within_budget

_RATE, _BATCH = 3e-4, 16  # the rate that our pretrained encoder learns at


def _reading(keys: list[str], image_size: int) -> list[Any]:
    return [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Transposed(keys, (0, 2, 1)),  # MONAI puts a picture's columns first, and our weights know it upright
        transforms.ScaleIntensityd(keys),
        transforms.Resized(keys, (image_size, image_size), mode=("area", "nearest")[: len(keys)]),
    ]


def _in_colour() -> Any:
    """Last, so that a grey picture is worked on as one channel."""
    return transforms.Lambdad("image", methodcaller("expand", 3, -1, -1))  # workers on Windows cannot be sent a lambda


def _moving(keys: list[str], image_size: int) -> list[Any]:
    return [
        transforms.RandFlipd(keys, prob=0.5, spatial_axis=1),
        transforms.RandAffined(
            keys,
            prob=1.0,
            spatial_size=(image_size, image_size),
            rotate_range=math.radians(15),
            scale_range=(0.3, 0.3),
            translate_range=(0.1 * image_size,) * 2,
            mode=("bilinear", "nearest")[: len(keys)],
            padding_mode="zeros",
            cache_grid=True,
        ),
    ]


def plain_classifier(
    encoder: str, pairs: Sequence[tuple[Path, int]], image_size: int, batch_size: int, device: torch.device
) -> SupervisedTrainer:
    """The timm model with its own head, and with flips, turns, zooms and shifts alone."""
    network = timm.create_model(encoder, num_classes=1 + max(label for _, label in pairs))
    steps = [*_reading(["image"], image_size), *_moving(["image"], image_size)]
    files = [{"image": str(image), "label": label} for image, label in pairs]
    return _trainer(network, files, steps, nn.CrossEntropyLoss(), batch_size, device)


def stock_trainer(
    network: nn.Module, pairs: Sequence[tuple[Path, Path]], image_size: int, batch_size: int, device: torch.device
) -> SupervisedTrainer:
    """Cached, with persistent workers, and with MONAI's mixed precision, which needs a GPU.

    Its loss is Dice and cross-entropy alone, so it does less work a step than ours.
    """
    both = ["image", "label"]
    steps = [
        *_reading(both, image_size),
        *_moving(both, image_size),
        transforms.RandAdjustContrastd("image", prob=1.0, gamma=(0.65, 1.55)),
        transforms.RandScaleIntensityd("image", factors=0.2, prob=1.0),
        transforms.RandGaussianSmoothd("image", prob=0.25),
        transforms.RandGaussianNoised("image", prob=0.5, std=0.04),
    ]
    files = [{"image": str(image), "label": str(mask)} for image, mask in pairs]
    return _trainer(network, files, steps, DiceCELoss(sigmoid=True), batch_size, device)


def _trainer(
    network: nn.Module, files: list[Any], steps: list[Any], loss: nn.Module, batch_size: int, device: torch.device
) -> SupervisedTrainer:
    on_gpu = device.type == "cuda"
    workers = min(8, os.cpu_count() or 1) if on_gpu else 0  # on a CPU, workers would only take the network's cores
    dataset = CacheDataset(files, transforms.Compose([*steps, _in_colour()]), progress=False)
    loader = DataLoader(
        dataset, workers, batch_size=batch_size, shuffle=True, persistent_workers=on_gpu, pin_memory=on_gpu
    )
    network = network.to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), _RATE)
    trainer = SupervisedTrainer(device, 1, loader, network, optimizer, loss, amp=on_gpu)
    trainer.logger.setLevel(logging.WARNING)
    return trainer


def _untrained(config: Path) -> tuple[nn.Module, int]:
    parser = ConfigParser(ConfigParser.load_config_file(config) | {"bundle_root": None})
    return parser.get_parsed_content("network_def"), parser["image_size"]


def train(pictures: Path, model: Path, seconds: float, device: str, bundle: Path) -> int:
    torch.manual_seed(0)
    (model / "config.json").write_bytes((bundle / "configs/inference.json").read_bytes())
    network, image_size = _untrained(model / "config.json")
    for encoder in pretrained_encoders(network):
        encoder.load_pretrained()
    pairs = [(file, pictures / "masks" / file.name) for file in sorted((pictures / "images").iterdir())]
    trainer, sizes = stock_trainer(network, pairs, image_size, _BATCH, torch.device(device)), []
    clock = within_budget([None], seconds)

    @trainer.on(Events.ITERATION_STARTED)
    def follow_the_budget() -> None:
        _, spent = next(clock, (None, 1))
        trainer.optimizer.param_groups[0]["lr"] = _RATE * (1 + math.cos(math.pi * spent)) / 2
        sizes.append(len(trainer.state.batch["image"]))
        if spent == 1:
            trainer.terminate()

    trainer.state.max_epochs = 10**6
    trainer.run()
    torch.save(network.state_dict(), model / "weights.pt")
    return sum(sizes)


class Predictor:
    def __init__(self, model: Path, device: str) -> None:
        network, image_size = _untrained(model / "config.json")
        network.load_state_dict(torch.load(model / "weights.pt"))
        self.network, self.device = network.to(device).eval(), device
        self.read = transforms.Compose([*_reading(["image"], image_size), _in_colour()])

    @torch.no_grad()
    def _masks(self, files: Sequence[Path]) -> Any:
        for batch in DataLoader(Dataset([{"image": str(file)} for file in files], self.read), batch_size=_BATCH):
            logits = self.network(batch["image"].as_tensor().to(self.device)).cpu().transpose(2, 3)
            for plane, case in zip(logits, decollate_batch(batch), strict=True):
                size, meta = case["image"].meta["spatial_shape"].tolist(), case["image"].meta
                yield MetaTensor(transforms.Resize(size, mode="bilinear")(plane).as_tensor() > 0, meta=meta)  # type: ignore[attr-defined]

    def write_masks(self, files: Sequence[Path], masks: Path) -> None:
        save = transforms.SaveImage(masks, "", ".png", np.uint8, resample=False, separate_folder=False, print_log=False)
        for mask in self._masks(files):
            save(mask)

    def mask(self, file: Path) -> np.ndarray:
        return next(self._masks([file])).numpy()
