"""Putting a mask volume's voxels where they belong in its image."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from causal_imaging.errors import UserError
from causal_imaging.io.display import Plane
from causal_imaging.io.formats import Format, format_of
from causal_imaging.io.limits import check_volume_bytes
from causal_imaging.io.reader import open_scan
from causal_imaging.io.scan import ScanHeader
from causal_imaging.io.stored import StoredScan
from causal_imaging.io.volume import VolumeScan

_VOXEL_TOLERANCE = 0.1


def check_same_size(name: object, height: int, width: int, header: ScanHeader, image: Path | None) -> None:
    if (height, width) != (header.height, header.width):
        raise UserError(
            f"{name} is {width}×{height} pixels, but {image or 'its image'} is {header.width}×{header.height}. "
            "Export the mask at the image's size."
        )


def _three(shape: Sequence[int]) -> NDArray[np.int64]:
    return np.array([*shape, 1][:3])


def _to_image_indices(mask: VolumeScan, image: VolumeScan) -> NDArray[np.int64] | None:
    """The 3×4 map from the mask's indices to the image's, if it sends every voxel onto a voxel of the image."""
    exact = (np.linalg.pinv(image.affine) @ mask.affine)[:3]
    lengths = _three(mask.shape)
    exact[:, :3][:, lengths == 1] = 0  # the thickness of a single slice does not matter
    if len(mask.shape) == 2 or len(image.shape) == 2:
        exact[2, 3] *= _three(image.shape)[2] > 1  # nor does the height of a plane that has none
    whole = np.rint(exact).astype(np.int64)
    drift = np.abs(exact - whole) @ [*(lengths - 1), 1]
    steps = np.abs(whole[:, :3])
    is_permutation = (steps.sum(axis=0) == (lengths > 1)).all() and (steps.sum(axis=1) <= 1).all()
    ends = np.stack([whole[:, 3], whole @ [*(lengths - 1), 1]])
    fits = (ends >= 0).all() and (ends < _three(image.shape)).all()
    return whole if drift.max() < _VOXEL_TOLERANCE and is_permutation and fits else None


def _slicer_offset(mask: VolumeScan, header: ScanHeader, image: Path | None) -> NDArray[np.int64] | None:
    """For an image with no geometry of its own: 3D Slicer notes the image's extent, and where the crop starts."""
    parameters = mask.fields.get("Segmentation_ConversionParameters", "")
    if reference := re.search(r"Reference image geometry\|(?:[^;|]+;){16}((?:-?\d+;){6})", parameters):
        left, right, top, bottom, *_ = map(int, reference[1].split(";")[:6])
        check_same_size(mask.name, bottom - top + 1, right - left + 1, header, image)
    stated = mask.fields.get("Segmentation_ReferenceImageExtentOffset", "").split()
    exact = np.array(stated, float) if stated else np.linalg.solve(mask.affine[:3, :3], mask.affine[:3, 3])
    start = np.rint(exact).astype(np.int64)
    if np.abs(exact - start).max() > _VOXEL_TOLERANCE or (start < 0).any():
        return None
    if (start + _three(mask.shape) > (header.width, header.height, header.frame_count)).any():
        return None
    return np.column_stack([np.diag(_three(mask.shape) > 1), start])


def _moved(mask: VolumeScan, mapping: NDArray[np.int64], grid: NDArray[np.int64], header: ScanHeader) -> NDArray:
    """The whole mask as (frames, height, width, ...) in the image's `grid`."""
    first = next(mask.planes([0]))
    check_volume_bytes(mask.name, int(grid.prod()) * first.itemsize * int(np.prod(first.shape[2:])))
    placed = np.zeros((int(grid.prod()), *first.shape[2:]), first.dtype)
    strides = np.array([1, grid[0], grid[0] * grid[1]]) @ mapping  # in `placed`, per step along each of the mask's axes
    moving = [int(stride) for stride, length in zip(strides, _three(mask.shape), strict=False) if length > 1]
    across, down, onward = [*moving, 0, 0, 0][:3]
    if mask.header.width == 1:
        across, down = 0, across
    plane_places = np.add.outer(np.arange(mask.header.height) * down, np.arange(mask.header.width) * across)
    for index, plane in enumerate(mask.planes()):
        placed[plane_places + (index * onward + int(strides[3]))] = plane
    return placed.reshape(header.frame_count, header.height, header.width, *first.shape[2:])


def _contradicts(mask: VolumeScan, image: VolumeScan) -> bool:
    """Whether both were given a place, in different orientations. A mask saved from a bare array has no origin."""
    if not (mask.affine[:3, 3].any() and image.affine[:3, 3].any()):
        return False
    directions = [each.affine[:3, :2] / np.linalg.norm(each.affine[:3, :2], axis=0) for each in (mask, image)]
    return not np.allclose(directions[0], directions[1], atol=0.01)


class Placed:
    """A mask's planes at its image's size: a whole stack, or one plane where the mask outlines one frame."""

    def __init__(self, mask: StoredScan, header: ScanHeader, image: Path | None) -> None:
        self._mask = mask
        self._stack = self._by_geometry(mask, header, image) if isinstance(mask, VolumeScan) else None
        if self._stack is None:
            check_same_size(mask.name, mask.header.height, mask.header.width, header, image)
        self.frame_count = mask.header.frame_count if self._stack is None else header.frame_count

    def planes(self, indices: Sequence[int]) -> Iterator[Plane]:
        stack = self._stack
        return self._mask.planes(indices) if stack is None else (stack[index] for index in indices)

    @staticmethod
    def _by_geometry(mask: VolumeScan, header: ScanHeader, image: Path | None) -> NDArray | None:
        is_volume = image and image.is_file() and format_of(image) in (Format.NIFTI, Format.NRRD, Format.METAIMAGE)
        volume = open_scan(image) if image and is_volume else None
        if np.prod(mask.shape[3:]) > 1:  # a clip in time has no third direction
            return None
        if isinstance(volume, VolumeScan) and np.prod(volume.shape[3:]) == 1:
            grid = _three(volume.shape)
            may_move = mask.is_segmentation or np.prod(mask.shape) == grid.prod()  # only 3D Slicer's may be cropped
            mapping = _to_image_indices(mask, volume) if may_move else None
            if mapping is None and may_move and _contradicts(mask, volume):
                raise UserError(f"{mask.name} does not lie on the voxels of {image}. Resample it to the image's grid.")
        else:
            grid = np.array([header.width, header.height, header.frame_count])
            mapping = _slicer_offset(mask, header, image) if mask.is_segmentation else None
        if mapping is None:
            return None
        is_in_place = np.array_equal(_three(mask.shape), grid) and np.array_equal(mapping[:, :3], np.diag(grid > 1))
        return None if is_in_place else _moved(mask, mapping, grid, header)
