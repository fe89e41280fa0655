"""The clean pictures that every other form is compared with."""

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 40, 56

_rows, _columns = np.mgrid[:HEIGHT, :WIDTH]
GREY = np.rint((_rows * 2 + _columns) / (2 * (HEIGHT - 1) + WIDTH - 1) * 255).astype(np.uint8)
"""A ramp from 0 to 255 that no flip or turn leaves as it is."""
COLOUR = np.stack([GREY, 255 - GREY, (_columns * 4).astype(np.uint8)], axis=-1)
STACK = np.stack([GREY // (index + 1) for index in range(5)])
"""Frames that grow darker, so that a scale fitted to each one would show."""
LESION = ((_rows - 15) / 9) ** 2 + ((_columns - 18) / 13) ** 2 < 1
OTHER = (_rows >= 28) & (_rows < 38) & (_columns >= 36) & (_columns < 52)


def rgb(grey):
    return np.stack([grey] * 3, axis=-1)


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def with_palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.array(colours, np.uint8).tobytes())
    return picture


def cut(path, share=0.5):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    return path


def gap(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()
