"""A scan as the rest of the library sees it, whatever file it came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]
"""One picture as a viewer shows it: (height, width, 3), RGB."""

Mask = NDArray[np.bool_]
"""One channel per structure: (structures, height, width)."""


@dataclass(frozen=True)
class Box:
    """Rows `top` to `bottom` and columns `left` to `right`; the ends are excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


@dataclass(frozen=True)
class ScanHeader:
    """What a file says about its pictures. Identifiers serve to join and group cases, and are never written out."""

    height: int
    width: int
    frame_count: int = 1
    pixel_size_mm: tuple[float, float] | None = None  # (height, width) of one pixel
    frame_times_s: tuple[float, ...] | None = None
    modality: str | None = None  # DICOM's code: US, CT, MR
    regions: tuple[Box, ...] = ()  # DICOM's 2D tissue regions, clipped to the picture
    patient_id: str | None = field(default=None, repr=False)
    accession: str | None = field(default=None, repr=False)


class Scan(ABC):
    """An opened picture, clip or stack. Pixels are decoded only when asked for."""

    header: ScanHeader

    @abstractmethod
    def frames(self, indices: Sequence[int] | None = None) -> Iterator[Frame]:
        """The frames at the ascending, zero-based `indices` (all by default), one in memory at a time."""

    def frame(self, index: int = 0) -> Frame:
        (frame,) = self.frames([index])
        return frame
