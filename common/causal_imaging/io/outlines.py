"""Polygons and run lengths, drawn as masks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Trace:
    """A freehand line through (x, y) pixels. The line is part of the mask."""

    points: NDArray

    def draw(self, height: int, width: int) -> NDArray[np.bool_]:
        canvas = np.zeros((height, width), np.uint8)
        cv2.fillPoly(canvas, [np.rint(self.points).astype(np.int32)], (1,))
        return canvas.view(bool)


@dataclass(frozen=True)
class Polygon:
    """(x, y) corners, measured from the picture's corner. It covers the pixels whose centres it holds."""

    points: NDArray

    def draw(self, height: int, width: int) -> NDArray[np.bool_]:
        # OpenCV would add the pixels that the edge touches, which swells a small lesion by several percent.
        (x0, y0), (x1, y1) = self.points.T, np.roll(self.points, 1, axis=0).T
        centres = np.arange(height)[:, None] + 0.5
        rows, edges = np.nonzero((y0 <= centres) != (y1 <= centres))
        x = x0[edges] + (rows + 0.5 - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
        crossings = np.zeros((height, width + 1), bool)
        np.logical_xor.at(crossings, (rows, np.clip(np.ceil(x - 0.5), 0, width).astype(int)), True)
        return np.logical_xor.accumulate(crossings, axis=1)[:, :width]


@dataclass(frozen=True)
class Runs:
    """COCO's `size` and `counts`: alternate runs of background and object, down the columns."""

    encoded: Mapping[str, Any]

    def draw(self, height: int, width: int) -> NDArray[np.bool_]:
        counts = self.encoded["counts"]
        counts = _unpack_runs(counts) if isinstance(counts, str) else counts
        if list(self.encoded["size"]) != [height, width] or sum(counts) != height * width:
            raise ValueError("the runs do not cover the image")
        return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T


Outline = Trace | Polygon | Runs


def _unpack_runs(text: str) -> list[int]:
    """COCO's string form: signed numbers in 5-bit groups; from the fourth on, differences from the last but one."""
    counts: list[int] = []
    number = shift = 0
    for group in (ord(character) - 48 for character in text):
        number |= (group & 0x1F) << shift
        shift += 5
        if not group & 0x20:
            number -= (1 << shift) if group & 0x10 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return counts
