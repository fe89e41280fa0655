"""Pre-labels: `.seg.nrrd` files that 3D Slicer opens over their scan, ready for its Segment Editor."""

import colorsys
import gzip
import math
from collections.abc import Iterator
from pathlib import Path

import itk
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from causal_imaging.io.atomic import replacing
from causal_imaging.io.formats import Format, format_of
from causal_imaging.io.frame_masks import FrameMasks
from causal_imaging.io.itk_volume import _ITK_LOCK, _LPS_TO_RAS
from causal_imaging.io.reader import frame_files
from causal_imaging.io.scan import ScanHeader

Affine = NDArray[np.float64]

# Formats in which ITK, and so 3D Slicer, finds a geometry. A picture's dots per inch count as one.
_ITK_READERS = {
    Format.PNG: "PNGImageIO",
    Format.JPEG: "JPEGImageIO",
    Format.TIFF: "TIFFImageIO",
    Format.DICOM: "GDCMImageIO",
    Format.NIFTI: "NiftiImageIO",
    Format.NRRD: "NrrdImageIO",
    Format.METAIMAGE: "MetaImageIO",
}
_VOLUMES = (Format.NIFTI, Format.NRRD, Format.METAIMAGE)


def write_prelabel(path: Path, masks: FrameMasks, model: str) -> None:
    """One segment per structure, tagged as model-labelled by `model`, on the whole grid of the scan."""
    sizes, affine = _slicer_grid(masks.source, masks.header)
    dtype = np.min_scalar_type(len(masks.structures))
    values = np.arange(1, len(masks.structures) + 1, dtype=dtype)[:, None, None]
    lines = [
        "NRRD0004",
        f"content: model-labelled by {_escaped(model)}; for research, not for diagnosis",
        f"type: {dtype}",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, sizes))}",
        f"space directions: {' '.join(map(_vector, affine[:3, :3].T))}",
        f"space origin: {_vector(affine[:3, 3])}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        *(f"{key}:={_escaped(value)}" for key, value in _fields(masks, sizes, affine, model)),
    ]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as voxels:
            for index in range(masks.header.frame_count):
                voxels.write((masks[index] * values).max(0).astype(dtype.newbyteorder("<")).tobytes())


def _vector(values: NDArray[np.float64]) -> str:
    return f"({','.join(map(str, values.tolist()))})"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def _fields(masks: FrameMasks, sizes: list[int], affine: Affine, model: str) -> Iterator[tuple[str, str]]:
    extent = [end for size in sizes for end in (0, size - 1)]
    geometry = "".join(f"{number};" for number in (*(_LPS_TO_RAS @ affine).flatten().tolist(), *extent))
    yield "Segmentation_SourceRepresentation", "Binary labelmap"
    yield "Segmentation_ContainedRepresentationNames", "Binary labelmap|"
    yield "Segmentation_ConversionParameters", f"Reference image geometry|{geometry}|The grid of the scan.&"
    yield "Segmentation_ReferenceImageExtentOffset", "0 0 0"
    for index, name in enumerate(masks.structures):
        colour = colorsys.hsv_to_rgb((0.11 + 0.38 * index) % 1, 1, 1)
        fields = {
            "ID": f"Segment_{index + 1}",
            "Name": name,
            "Color": " ".join(f"{part:.3f}" for part in colour),
            "LabelValue": str(index + 1),
            "Layer": "0",
            "Extent": " ".join(map(str, extent)),
            "Tags": f"Segmentation.Status:inprogress|Origin:model-labelled by {model.replace('|', ' ')}|",
        }
        yield from ((f"Segment{index}_{key}", value) for key, value in fields.items())


def _slicer_grid(source: Path, header: ScanHeader) -> tuple[list[int], Affine]:
    """The sizes of our frames' three axes, and the map from their indices to the scan's place in Slicer (LPS)."""
    files = frame_files(source) if source.is_dir() else [source]
    sizes, format_ = [header.width, header.height, header.frame_count], format_of(files[0])
    stored_sizes, affine = _itk_grid(files[0])
    if format_ in _VOLUMES and math.prod(stored_sizes) == math.prod(sizes):
        sizes = stored_sizes  # a single slice may lie across any axis
    if len(files) > 1 and (step := _itk_grid(files[1])[1][:, 3] - affine[:, 3]).any():
        affine[:, 2] = step
    if format_ in (Format.JPEG, Format.PNG):
        affine = affine @ _upright_to_stored(files[0], header)
    return sizes, affine


def _itk_grid(file: Path) -> tuple[list[int], Affine]:
    """No sizes and unit pixels for a file that ITK does not read: Slicer gets those when it is converted."""
    affine, format_ = np.eye(4), format_of(file)
    if format_ not in _ITK_READERS:
        return [], affine
    with _ITK_LOCK:
        io = getattr(itk, _ITK_READERS[format_]).New()
        io.SetFileName(str(file))
        try:
            io.ReadImageInformation()
        except RuntimeError:
            return [], affine
        axes = range(min(io.GetNumberOfDimensions(), 3))
        for axis in axes:
            affine[: len(axes), axis] = np.array(io.GetDirection(axis))[: len(axes)] * io.GetSpacing(axis)
            affine[axis, 3] = io.GetOrigin(axis)
        return [*map(io.GetDimensions, axes), 1][:3], affine


def _upright_to_stored(file: Path, header: ScanHeader) -> Affine:
    """Slicer ignores a picture's EXIF orientation, which our frames obey."""
    with Image.open(file) as picture:
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    turn = np.eye(4)
    for axis, size, flipped_in in ((0, header.width, (2, 3, 6, 7)), (1, header.height, (3, 4, 7, 8))):
        if orientation in flipped_in:
            turn[axis, [axis, 3]] = -1, size - 1
    return turn[[1, 0, 2, 3]] if orientation in (5, 6, 7, 8) else turn
