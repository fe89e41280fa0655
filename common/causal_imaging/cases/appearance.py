"""Signs that a picture is not one plain B-mode view. They are for a person to look at, not grounds to drop it."""

import cv2
import numpy as np

from causal_imaging.io.scan import Frame

_LONGEST_SIDE = 640
_MOST_GREY_CHROMA = 12
_LEAST_FLOW_CHROMA = 60
_LEAST_FLOW_SHARE = 3e-4
_SEAM_CORRELATION = 0.35  # of the correlation between neighbouring columns elsewhere


def has_colour_doppler(scan_area: Frame) -> bool:
    """Whether patches of red or blue, thicker than lettering, lie on an otherwise grey picture."""
    picture = _small(scan_area)
    if not all(_is_grey(half) for half in _halves(picture)):
        return False
    hue = cv2.cvtColor(picture, cv2.COLOR_RGB2HSV)[..., 0]  # in steps of 2°; calipers are yellow, green or cyan
    is_flow = (_chroma(picture) > _LEAST_FLOW_CHROMA) & ((hue < 22) | (hue > 165) | ((hue > 95) & (hue < 135)))
    patches = cv2.morphologyEx(is_flow.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    rim = picture.shape[1] // 16  # where the colour scale is drawn
    return bool(patches[:, rim : picture.shape[1] - rim].mean() > _LEAST_FLOW_SHARE)


def has_two_views(scan_area: Frame) -> bool:
    """Whether the tissue breaks off along one column near the middle, from top to bottom."""
    picture = _small(scan_area)
    width = picture.shape[1]
    if min(picture.shape[:2]) < 64 or not any(_is_grey(half) for half in _halves(picture)):
        return False
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    layers = cv2.GaussianBlur(grey, (1, 0), 0, sigmaY=1) - cv2.GaussianBlur(grey, (1, 0), 0, sigmaY=8)
    layers = layers.clip(-15, 15)  # or a caliper would outweigh its whole column
    layers /= np.linalg.norm(layers, axis=0) + 1e-3
    step = max(2, round(width / 200))
    correlation = (layers[:, :-step] * layers[:, step:]).sum(axis=0)
    _, left, middle, right, _ = np.split(correlation, [int(width * share) for share in (0.2, 0.42, 0.58, 0.8)])
    usual = min(np.median(left), np.median(right))
    return bool(usual > 0.4 and middle.min() < _SEAM_CORRELATION * usual)


def _small(picture: Frame) -> np.ndarray:
    scale = _LONGEST_SIDE / max(picture.shape[:2])
    if scale >= 1:
        return np.ascontiguousarray(picture)
    height, width = (max(1, round(length * scale)) for length in picture.shape[:2])
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


def _halves(picture: Frame) -> list[Frame]:
    return np.array_split(picture[::4, ::4], 2, axis=1)


def _chroma(picture: Frame) -> np.ndarray:
    red, green, blue = np.moveaxis(picture, -1, 0)
    return np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)


def _is_grey(picture: Frame) -> bool:
    """Most of what is lit has no colour: unlike an endoscope's picture, or a tinted contrast view."""
    chroma = _chroma(picture)[picture.max(axis=-1) > 30]
    return chroma.size > 0 and bool(np.median(chroma) <= _MOST_GREY_CHROMA)
