"""What NIfTI, NRRD and MetaImage share: a grid of voxels, placed in space, whose first axis runs fastest."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from causal_imaging.errors import UserError
from causal_imaging.io.scan import ScanHeader
from causal_imaging.io.spacing import stated_pixel_size
from causal_imaging.io.stored import StoredScan


class VolumeScan(StoredScan):
    """Axes of length 1 are passed over. The others are, in the file's order, columns, rows and frames.

    Attributes:
        shape: the grid in the file's order, without its channels.
        affine: 4×4, from the first three indices to RAS.
        fields: the header's free text, where 3D Slicer names its segments.
    """

    def __init__(
        self,
        path: Path,
        shape: Sequence[int],
        affine: NDArray[np.float64],
        spacing: Sequence[float],
        unit: str,
        *,
        frame_step_s: float | None = None,
        fields: Mapping[str, str] | None = None,
        modality: str | None = None,
    ) -> None:
        self.path, self.shape, self.affine, self.fields = path, tuple(shape), affine, fields or {}
        axes = [axis for axis, length in enumerate(shape) if length != 1]
        if len(axes) > 3:
            raise UserError(
                f"{path} has the shape {self.shape}: which axis holds the frames is not clear. "
                "Save each stack or channel as a file of its own."
            )
        if len(axes) < 2:
            axes = sorted([*axes, *(axis for axis in (0, 1) if axis not in axes)][:2])
        across, down = axes[:2]
        count = shape[axes[2]] if len(axes) == 3 else 1
        is_timed = frame_step_s and axes[-1] == 3 and count > 1
        header = ScanHeader(
            shape[down],
            shape[across],
            count,
            pixel_size_mm=stated_pixel_size(spacing[down], spacing[across], unit) if down < 3 else None,
            frame_times_s=tuple(index * (frame_step_s or 0) for index in range(count)) if is_timed else None,
            modality=modality,
        )
        super().__init__(path, header)

    @property
    def is_segmentation(self) -> bool:
        """Whether 3D Slicer wrote it as a segmentation, which may be cropped to what was drawn."""
        return any(key.startswith("Segment") for key in self.fields) or self.path.name.lower().endswith(".seg.nrrd")

    @abstractmethod
    def write_labels(self, path: Path, planes: Iterable[NDArray], dtype: np.dtype) -> None:
        """Write one (height, width) plane per frame on this grid, with none of this file's free text."""
