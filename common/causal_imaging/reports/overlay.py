"""Outlines and heat maps drawn over a scan. Only the scan area is shown: the margin may hold the patient's name."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from causal_imaging.io.scan import Frame, Mask, ScanHeader
from causal_imaging.io.scan_area import without_margin

Colour = tuple[int, int, int]

_HEAT_OPACITY = 0.7


def overlay(frame: Frame, header: ScanHeader, outlines: Sequence[tuple[Mask, Colour]], side: int = 256) -> Frame:
    """The scan area, `side` pixels on its longer side, with each mask's contours in its RGB colour."""
    cleaned, area = without_margin(frame, header)
    picture = _fit(cleaned[area.slices], side)
    for mask, colour in outlines:
        for structure in mask.reshape(-1, *frame.shape[:2]):
            cover = _fit(structure[area.slices].astype(np.float32), side)
            # A lesion smaller than one pixel of the thumbnail still shows.
            inside = (cover > cover.max() / 2).astype(np.uint8)
            contours, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(picture, contours, -1, colour, thickness=2)
    return picture


def heat_overlay(frame: Frame, header: ScanHeader, heat: NDArray[np.floating], side: int = 256) -> Frame:
    """The scan area under `heat`: 0 to 1, covering the whole frame at any resolution. Where it is 0 nothing changes."""
    cleaned, area = without_margin(frame, header)
    whole = cv2.resize(np.nan_to_num(heat.astype(np.float32)), (frame.shape[1], frame.shape[0]))
    level = _fit(whole[area.slices], side).clip(0, 1)
    colours = cv2.applyColorMap((255 * level).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    opacity = _HEAT_OPACITY * level[..., None]
    return np.rint((1 - opacity) * _fit(cleaned[area.slices], side) + opacity * colours).astype(np.uint8)


def _fit(picture: NDArray, side: int) -> NDArray:
    scale = side / max(picture.shape[:2])
    height, width = (max(1, round(length * scale)) for length in picture.shape[:2])
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
