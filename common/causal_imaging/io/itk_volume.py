"""NRRD and MetaImage, through ITK. These are decoded whole."""

import math
import os
import re
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import itk
import numpy as np
from numpy.typing import NDArray

from causal_imaging.errors import UserError
from causal_imaging.io.display import Plane
from causal_imaging.io.faults import damaged
from causal_imaging.io.formats import Format
from causal_imaging.io.limits import check_volume_bytes
from causal_imaging.io.volume import VolumeScan

# ITK loads its modules on first use, and its NRRD library keeps global state.
_ITK_LOCK = threading.Lock()
_LONGEST_HEADER = 1 << 20  # bytes
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MODALITIES = {"MET_MOD_CT": "CT", "MET_MOD_MR": "MR", "MET_MOD_US": "US"}
_COMPONENTS = {"unsigned_char": "UC", "unsigned_short": "US", "short": "SS", "float": "F"}  # others are read as double


def _unit(path: Path) -> str:
    """ITK passes over a stated unit. Without one, ITK and 3D Slicer mean millimetres in both formats."""
    with path.open("rb") as file:
        stated = re.search(
            rb'^(?:space units: "|units: "|DistanceUnits *= *)(\w+)', file.read(_LONGEST_HEADER), re.MULTILINE
        )
    return stated[1].decode() if stated else "mm"


def _check_compressed(path: Path, size: int) -> None:
    """ITK returns whatever a damaged stream decodes to, without looking at its checksum."""
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    header = re.match(rb".*?(?:\n\r?\n|ElementDataFile *= *([^\r\n]*)\r?\n|\Z)", start, re.DOTALL)
    if not header or not re.search(rb"^(encoding: gz|CompressedData *= *[Tt])", header[0], re.MULTILINE):
        return
    detached = re.search(rb"^(?:data ?file:|ElementDataFile *=) *+(?!LOCAL)([^\r\n]+)", header[0], re.MULTILINE)
    data = path.parent / os.fsdecode(detached[1].strip()) if detached else path
    if not data.is_file():  # a list or pattern of files, or a missing one, which ITK reports
        return
    stream = zlib.decompressobj(wbits=47)  # gzip or zlib
    with data.open("rb") as file:
        file.seek(0 if detached else header.end())
        while not stream.eof and size >= 0 and (block := file.read(1 << 14)):
            size -= len(stream.decompress(block))
    if not stream.eof or size < 0 or (size > 0 and not stream.unused_data):
        raise damaged(path, "its compressed voxels do not match its header")


class ItkScan(VolumeScan):
    def __init__(self, path: Path, format_: Format) -> None:
        self._format = format_
        with _ITK_LOCK:
            io = self._new_io()
            io.SetFileName(str(path))
            io.ReadImageInformation()
            axes = range(io.GetNumberOfDimensions())
            shape = [io.GetDimensions(axis) for axis in axes]
            self._spacing = [io.GetSpacing(axis) for axis in axes]
            self._origin = [io.GetOrigin(axis) for axis in axes]
            self._direction = np.array([io.GetDirection(axis) for axis in axes]).T
            self.channels = io.GetNumberOfComponents()
            self._bytes = math.prod(shape) * self.channels * io.GetComponentSize()
            self._component = _COMPONENTS.get(io.GetComponentTypeAsString(io.GetComponentType()), "D")
            dictionary = io.GetMetaDataDictionary()
            keys = [key for key in dictionary.GetKeys() if key.startswith(("Segment", "Modality", "NRRD_kinds"))]
            fields = {key: str(dictionary[key]) for key in keys}
        spatial = min(len(shape), 3)
        affine = np.eye(4)
        affine[:spatial, :spatial] = (self._direction * self._spacing)[:spatial, :spatial]
        affine[:spatial, 3] = self._origin[:spatial]
        modality = _MODALITIES.get(fields.get("Modality", ""))
        super().__init__(
            path, shape, _LPS_TO_RAS @ affine, self._spacing, _unit(path), fields=fields, modality=modality
        )
        check_volume_bytes(path, self._bytes)
        is_series = fields.get("NRRD_kinds[pixel]") == "list"  # as 3D Slicer saves a sequence
        if (self.channels > 4 or is_series) and not self.is_segmentation:
            raise UserError(f"{path} has {self.channels} values per voxel. Save it as grey or RGB, with frames last.")
        self._voxels: NDArray | None = None

    def _new_io(self) -> Any:
        return (itk.NrrdImageIO if self._format is Format.NRRD else itk.MetaImageIO).New()

    def _read_voxels(self) -> NDArray:
        """itk.imread picks types that ITK's Python build lacks, as for the layers of a segmentation."""
        _check_compressed(self.path, self._bytes)
        kind = (itk.VectorImage if self.channels > 1 else itk.Image)[getattr(itk, self._component), len(self.shape)]
        reader = itk.ImageFileReader[kind].New(FileName=str(self.path), ImageIO=self._new_io())
        reader.Update()
        return itk.array_from_image(reader.GetOutput())

    def _decode(self, indices: Sequence[int]) -> Iterator[Plane]:
        with _ITK_LOCK:
            if self._voxels is None:
                self._voxels = self._read_voxels()
        channels = (self.channels,) if self.channels > 1 else ()
        stack = self._voxels.reshape(self.header.frame_count, self.header.height, self.header.width, *channels)
        yield from (stack[index] for index in indices)

    def write_labels(self, path: Path, planes: Iterable[NDArray], dtype: np.dtype) -> None:
        voxels = np.empty((self.header.frame_count, self.header.height, self.header.width), dtype)
        for index, plane in enumerate(planes):
            voxels[index] = plane
        with _ITK_LOCK:
            image = itk.image_view_from_array(voxels.reshape(self.shape[::-1]))
            image.SetSpacing(self._spacing)
            image.SetOrigin(self._origin)
            image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(self._direction)))
            try:
                itk.imwrite(image, str(path), compression=True, imageio=self._new_io())
            except RuntimeError as error:
                raise OSError("ITK could not write it; the disk may be full") from error
