"""Small data sets, written for a test."""

import cv2
import numpy as np
from PIL import Image


def tissue(seed, height=96, width=128):
    """A grey picture with structure at several scales, different for each seed."""
    random = np.random.default_rng(seed)
    layers = sum(sigma * cv2.GaussianBlur(random.normal(size=(height, width)), (0, 0), sigma) for sigma in (1.5, 3, 6))
    grey = (120 + 35 * layers / layers.std()).clip(10, 255).astype(np.uint8)
    return np.dstack([grey] * 3)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def touch(root, *names):
    """Empty files: finding cases decodes nothing."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def pairs(found):
    """Each case's name, with its masks' names."""
    return {case.name: [mask.relative_to(found.root).as_posix() for mask in case.masks] for case in found.cases}
