"""segmentation_models.pytorch: a U-Net on a pretrained ResNet-34, with Dice loss, Adam and a cosine schedule."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from causal_tools.bench.peers import within_budget

_SIZE, _BATCH, _RATE = 256, 16, 2e-4
_NORMALISE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_AUGMENT = v2.Compose(
    [v2.RandomHorizontalFlip(), v2.RandomAffine(15, (0.1, 0.1), (0.7, 1.4)), v2.ColorJitter(0.2, 0.3)]
)


def _network(pretrained: bool, device: str) -> torch.nn.Module:
    network = smp.Unet("tu-resnet34.a1_in1k", encoder_weights="imagenet" if pretrained else None)
    return network.to(device, memory_format=torch.channels_last)


def _read(file: Path) -> tuple[Tensor, tuple[int, int]]:
    """The picture at the network's size, and its own width and height."""
    picture = np.asarray(cv2.imread(str(file)))
    resized = cv2.resize(picture, (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(resized).flip(2).permute(2, 0, 1), (picture.shape[1], picture.shape[0])


class _Pairs(Dataset[tuple[Tensor, Tensor]]):
    """Decoded once and kept in memory."""

    def __init__(self, pictures: Path) -> None:
        files = sorted((pictures / "images").iterdir())
        self.pairs = [(_read(file)[0], _read(pictures / "masks" / file.name)[0][:1]) for file in files]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, mask = _AUGMENT(self.pairs[index][0], tv_tensors.Mask(self.pairs[index][1]))
        return _NORMALISE(image / 255), mask.as_subclass(Tensor).float()


def train(pictures: Path, model: Path, seconds: float, device: str, bundle: Path) -> int:
    torch.manual_seed(0)
    on_gpu = torch.backends.cudnn.benchmark = device != "cpu"
    network, pairs, seen = _network(True, device), _Pairs(pictures), 0
    workers = min(8, os.cpu_count() or 1) * on_gpu
    loader = DataLoader(pairs, min(_BATCH, len(pairs)), True, num_workers=workers, persistent_workers=on_gpu)
    optimizer, loss = torch.optim.Adam(network.parameters(), _RATE), smp.losses.DiceLoss("binary")
    for (images, masks), spent in within_budget(loader, seconds):
        optimizer.param_groups[0]["lr"] = _RATE * (1 + math.cos(math.pi * spent)) / 2
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            logits = network(images.to(device))
        loss(logits.float(), masks.to(device)).backward()
        optimizer.step()
        seen += len(images)
    torch.save(network.state_dict(), model / "weights.pt")
    return seen


class Predictor:
    def __init__(self, model: Path, device: str) -> None:
        self.network, self.device = _network(False, device).eval(), device
        self.network.load_state_dict(torch.load(model / "weights.pt"))

    @torch.inference_mode()
    def _masks(self, files: Sequence[Path]) -> list[np.ndarray]:
        images, sizes = zip(*map(_read, files), strict=True)
        logits = self.network(_NORMALISE(torch.stack(images).to(self.device) / 255))[:, 0].cpu().numpy()
        return [(cv2.resize(plane, size) > 0).astype(np.uint8) for plane, size in zip(logits, sizes, strict=True)]

    def write_masks(self, files: Sequence[Path], masks: Path) -> None:
        for start in range(0, len(files), _BATCH):
            batch = files[start : start + _BATCH]
            for file, mask in zip(batch, self._masks(batch), strict=True):
                cv2.imwrite(str(masks / file.name), mask)

    def mask(self, file: Path) -> np.ndarray:
        return self._masks([file])[0]
