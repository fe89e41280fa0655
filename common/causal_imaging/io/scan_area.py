"""The part of a picture that shows tissue, without the margin into which scanners burn the patient's name.

Tissue is thick and textured. A margin is a flat background or banner, with thin strokes on it.
"""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from causal_imaging.io.drawing import rim
from causal_imaging.io.scan import Box, Frame, ScanHeader

_WORKING_SIDE = 1000  # larger pictures are judged on every n-th pixel
_NOISE = 3  # grey levels by which a flat area varies
_FAINT = 30  # grey levels above the background that may be a shadow's last echoes
_COLOURED = 50  # between the strongest and the weakest of red, green and blue
_STROKE = 0.025  # of the shorter side: no letter's stroke is this thick
_SMALLEST_VIEW = 0.3  # of the thickest view's thickness
_BANNER_DEPTH = 0.25  # of the picture


def _square(side: int) -> NDArray[np.uint8]:
    return np.ones((side, side), np.uint8)


def _outlines(binary: NDArray) -> list[NDArray]:
    return list(cv2.findContours(binary.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def _filled(outlines: list[NDArray], like: NDArray) -> NDArray[np.bool_]:
    canvas = np.zeros(like.shape, np.uint8)
    cv2.drawContours(canvas, outlines, -1, 1, cv2.FILLED)
    return canvas.view(bool)


def _contrast(grey: NDArray[np.uint8], flat: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Each pixel's distance from the background: the shade of most of the picture's flat edge, else black."""
    edge = rim(grey)
    counts = np.bincount(edge[rim(flat)], minlength=1)
    dark = counts[: _FAINT + 1]
    # Two banners can take up more of the edge than the dark background between them.
    if dark.max() > 0.2 * len(edge) or counts.max() < 0.4 * len(edge):
        level = int(dark.argmax()) if dark.max() > 0.2 * len(edge) else 0
        return np.maximum(grey, level) - np.uint8(level)
    level = int(counts.argmax())
    # Tissue passes through a grey background's shade, but only at specks.
    distance = cv2.absdiff(grey, np.full_like(grey, level))
    is_background = cv2.morphologyEx((distance <= _NOISE).view(np.uint8), cv2.MORPH_OPEN, _square(3))
    return np.where(is_background, np.uint8(0), np.maximum(distance, _NOISE + 1))


def _bar_depth(contrast: NDArray[np.uint8]) -> int:
    """How many of the first rows a bar takes up. Unlike smooth tissue, a bar ends at a sharp line."""
    sample = contrast[: int(len(contrast) * _BANNER_DEPTH), :: max(contrast.shape[1] // 100, 1)].astype(np.int16)
    shade = np.sort(sample, axis=1)[:, sample.shape[1] // 2, None]
    is_bar = ((np.abs(sample - shade) <= 2 * _NOISE).mean(axis=1) > 0.6) & (shade[:, 0] > _FAINT)
    stops = (np.abs(sample[2:] - shade[:-2]) <= 2 * _NOISE).mean(axis=1) < 0.35
    ends = np.flatnonzero(is_bar[:-2] & stops & (np.cumsum(is_bar[:-2]) >= 4))
    return int(ends[-1]) + 2 if len(ends) else 0


def _banners(contrast: NDArray[np.uint8], flat: NDArray[np.bool_], coloured: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Bars along the top and bottom, and flat or coloured boxes anywhere, with whatever is written on them."""
    height, width = contrast.shape
    banners = np.zeros(contrast.shape, bool)
    banners[: _bar_depth(contrast)] = True
    banners[height - _bar_depth(contrast[::-1]) :] = True
    solid = cv2.morphologyEx((flat & (contrast > _NOISE)).view(np.uint8), cv2.MORPH_OPEN, _square(2))
    for outline in (*_outlines(solid), *_outlines(coloured)):
        left, top, across, down = cv2.boundingRect(outline)
        is_large = min(across, down) > 6 and across * down > 0.003 * contrast.size
        is_narrow = down < height * _BANNER_DEPTH or across < width * _BANNER_DEPTH
        if is_large and is_narrow and cv2.contourArea(cv2.convexHull(outline)) > 0.9 * (across - 1) * (down - 1):
            banners[max(top - 2, 0) : top + down + 1, max(left - 2, 0) : left + across + 1] = True
    return banners


def _views(content: NDArray[np.bool_], stroke: int) -> list[NDArray]:
    """The outlines of the thick parts of `content`. Colour bars, logos and bold letters are far thinner than a view."""
    thick = cv2.morphologyEx(content.view(np.uint8), cv2.MORPH_OPEN, _square(stroke), borderValue=(0,))
    outlines = _outlines(thick)
    thickness = [cv2.contourArea(outline) / max(cv2.boundingRect(outline)[2:]) for outline in outlines]
    least = max(_SMALLEST_VIEW * max(thickness, default=0), min(2 * stroke, min(content.shape) / 2))
    return [outline for outline, each in zip(outlines, thickness, strict=True) if each >= least]


def _area(frame: Frame, allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    channels = cv2.split(frame)
    grey = np.asarray(reduce(np.maximum, channels), np.uint8)
    flat = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _square(3)) <= _NOISE
    contrast = _contrast(grey, flat)
    allowed = allowed & ~_banners(contrast, flat, grey - reduce(np.minimum, channels) > _COLOURED)
    stroke = max(int(min(grey.shape) * _STROKE) | 1, 5)
    views = _views((contrast > _NOISE) & allowed, stroke)
    if not views:
        return np.zeros(grey.shape, bool)
    tissue = _filled(views, grey)  # with its cysts
    points = np.concatenate(views)
    _, top, across, _ = cv2.boundingRect(points)
    envelope = _filled([cv2.convexHull(points)], grey)  # with its shadows
    if across > 0.95 * grey.shape[1] and envelope[min(top + 4 * stroke, len(grey) - 1)].mean() > 0.9:
        envelope[top:] = True  # a picture cropped to the scan already, which may fade to black below
    # Writing may lie within the envelope too, as between two fans. There, only what is faint is kept.
    marks = cv2.dilate(((contrast > _FAINT) & ~tissue).view(np.uint8), _square(stroke)).view(bool)
    return tissue | (envelope & allowed & ~marks)


def scan_area(frame: Frame, header: ScanHeader | None = None) -> NDArray[np.bool_]:
    """(height, width), True where the picture shows tissue. Nothing outside the header's regions counts."""
    height, width = frame.shape[:2]
    allowed = np.ones((height, width), bool)
    if header and header.regions and (header.height, header.width) == (height, width):
        allowed[:] = False
        for region in header.regions:
            allowed[region.slices] = True
    step = -(-max(height, width) // _WORKING_SIDE)
    area = _area(np.ascontiguousarray(frame[::step, ::step]), allowed[::step, ::step])
    return area.repeat(step, 0).repeat(step, 1)[:height, :width] & allowed if step > 1 else area & allowed


def without_margin(frame: Frame, header: ScanHeader | None = None) -> tuple[Frame, Box]:
    """The frame, black outside the scan area, and the area's bounding box: the whole frame if there is no area."""
    area = scan_area(frame, header).view(np.uint8)
    left, top, width, height = cv2.boundingRect(area) if area.any() else (0, 0, *frame.shape[1::-1])
    frame = np.ascontiguousarray(frame)
    return np.asarray(cv2.bitwise_and(frame, frame, mask=area)), Box(top, left, top + height, left + width)
