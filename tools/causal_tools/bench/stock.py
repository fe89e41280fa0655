"""The stock MONAI training pipeline, as its tutorials set it up, with like augmentation to ours."""

import logging
import math
import os
from collections.abc import Sequence

import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from monai.losses import DiceCELoss
from torch import nn

from causal_imaging.cases.case import Case


def stock_trainer(
    network: nn.Module, cases: Sequence[Case], image_size: int, batch_size: int, device: torch.device
) -> SupervisedTrainer:
    """Cached, with persistent workers, and with MONAI's mixed precision, which needs a GPU.

    Its loss is Dice and cross-entropy alone, so it does less work a step than ours.
    """
    both = ["image", "label"]
    steps = [
        transforms.LoadImaged(both, ensure_channel_first=True),
        transforms.Lambdad("image", lambda picture: picture.expand(3, -1, -1)),
        transforms.ScaleIntensityd(both),
        transforms.Resized(both, (image_size, image_size), mode=("area", "nearest")),
        transforms.RandFlipd(both, prob=0.5, spatial_axis=0),
        transforms.RandAffined(
            both,
            prob=1.0,
            spatial_size=(image_size, image_size),
            rotate_range=math.radians(15),
            scale_range=(0.3, 0.3),
            translate_range=(0.1 * image_size,) * 2,
            mode=("bilinear", "nearest"),
            padding_mode="zeros",
            cache_grid=True,
        ),
        transforms.RandAdjustContrastd("image", prob=1.0, gamma=(0.65, 1.55)),
        transforms.RandScaleIntensityd("image", factors=0.2, prob=1.0),
        transforms.RandGaussianSmoothd("image", prob=0.25),
        transforms.RandGaussianNoised("image", prob=0.5, std=0.04),
    ]
    files = [{"image": str(case.image), "label": str(case.masks[0])} for case in cases]
    on_gpu = device.type == "cuda"
    workers = min(8, os.cpu_count() or 1) if on_gpu else 0  # on a CPU, workers would only take the network's cores
    dataset = CacheDataset(files, transforms.Compose(steps), progress=False)
    loader = DataLoader(
        dataset, workers, batch_size=batch_size, shuffle=True, persistent_workers=on_gpu, pin_memory=on_gpu
    )
    network = network.to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
    trainer = SupervisedTrainer(device, 1, loader, network, optimizer, DiceCELoss(sigmoid=True), amp=on_gpu)
    trainer.logger.setLevel(logging.WARNING)
    return trainer
