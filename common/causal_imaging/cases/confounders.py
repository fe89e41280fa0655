"""Marks that say nothing about a lesion, painted so that they seem to: for the phantom and for real pictures."""

import cv2
import numpy as np
from numpy.typing import NDArray

from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.io.scan import Box, Frame

KINDS = ("calipers", "gain", "texture")
PLACED_CALIPERS = "calipers_place"
CONFOUNDERS = (*KINDS, PLACED_CALIPERS)


def check_confounder(confounder: str, correlation: float) -> None:
    _check_name(confounder, CONFOUNDERS)
    if not -1 <= correlation <= 1:
        raise UserError(f"`correlation` must lie between -1 and 1, not {correlation}.")


def plant(
    confounder: str,
    frame: Frame,
    mask: NDArray[np.bool_] | None,
    is_positive: bool,
    correlation: float,
    rng: np.random.Generator,
) -> tuple[Frame, bool]:
    """Paint a confounder, or not, so that it agrees with the case with chance (1 + correlation) / 2.

    One of KINDS agrees by being on a positive case and off any other. PLACED_CALIPERS is on every picture, and agrees
    by marking the lesion in `mask` (height, width), not some other place. Negate `correlation` to reverse either.

    Returns:
        The picture, and whether it was painted (for PLACED_CALIPERS, whether on the lesion).
    """
    check_confounder(confounder, correlation)
    agrees = rng.random() < (1 + correlation) / 2
    lesion = _box_around(mask) if mask is not None and mask.any() else None
    if confounder == PLACED_CALIPERS:
        on_lesion = agrees and lesion is not None
        return paint("calipers", frame, rng, lesion if on_lesion else _decoy(frame, lesion, rng)), on_lesion
    painted = agrees == bool(is_positive)
    return (paint(confounder, frame, rng, lesion) if painted else frame), painted


def paint(kind: str, frame: Frame, rng: np.random.Generator, box: Box | None = None) -> Frame:
    """A copy of `frame` with one of KINDS on it. Calipers measure `box`, or a random place without one."""
    _check_name(kind, KINDS)
    if kind == "calipers":
        return _with_calipers(frame, box or _decoy(frame, None, rng), rng)
    if kind == "gain":
        return (255 * (np.arange(256) / 255) ** rng.uniform(0.5, 0.62)).round().astype(np.uint8)[frame]
    # Scan lines. Their number is fixed, not their width, so that they survive the resizing for a network.
    lines = np.sin(np.linspace(0, 2 * np.pi * rng.uniform(14, 18), frame.shape[1]) + rng.uniform(0, 2 * np.pi))
    return np.clip(frame * (1 + 0.25 * lines[:, None]).astype(np.float32), 0, 255).round().astype(np.uint8)


def _check_name(name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        raise UserError(f"`confounder` is '{name}', not one of {', '.join(known)}. {nearest_hint(name, known)}")


def _with_calipers(frame: Frame, box: Box, rng: np.random.Generator) -> Frame:
    marked = frame.copy()
    side = min(frame.shape[:2])
    colour = (int(rng.integers(235, 256)),) * 3
    row, column = (box.top + box.bottom) // 2, (box.left + box.right) // 2
    for marker, ends in (
        (cv2.MARKER_CROSS, [(box.left, row), (box.right - 1, row)]),
        (cv2.MARKER_TILTED_CROSS, [(column, box.top), (column, box.bottom - 1)]),
    ):
        for end in ends:
            cv2.drawMarker(marked, end, colour, marker, max(5, side // 14), max(1, round(side / 160)))
    return marked


def _box_around(mask: NDArray[np.bool_]) -> Box:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return Box(top, left, top + height, left + width)


def _decoy(frame: Frame, lesion: Box | None, rng: np.random.Generator) -> Box:
    """A box of the lesion's size, in a random place that overlaps it as little as possible."""
    room = np.array(frame.shape[:2])
    size = np.maximum(room * rng.uniform(0.2, 0.4, 2), 1).astype(int)
    if lesion is not None:
        size = np.array([lesion.bottom - lesion.top, lesion.right - lesion.left])
    corners = rng.integers(0, room - size + 1, (16, 2))
    if lesion is not None:
        overlap = np.maximum(size - np.abs(corners - [lesion.top, lesion.left]), 0).prod(axis=1)
        corners = corners[np.argsort(overlap, kind="stable")]
    return Box(*corners[0].tolist(), *(corners[0] + size).tolist())
