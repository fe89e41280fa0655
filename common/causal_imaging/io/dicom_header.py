"""What a DICOM file says about its pictures."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.uid import UID

from causal_imaging.io.limits import check_size
from causal_imaging.io.scan import Box, ScanHeader
from causal_imaging.io.spacing import stated_pixel_size

_SPATIAL_2D, _TISSUE, _CENTIMETRES = 1, 1, 3
_RESIZED_OVERSHOOT = 1.1


def non_image_kind(dataset: Dataset) -> str | None:
    """What the object is, if it is not an image. A file too broken to say counts as an image."""
    sop_class = UID(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")
    if dataset.get("Modality") in ("SEG", "SR", "PR", "KO"):
        return f"{dataset.Modality} object"
    if sop_class.type == "SOP Class":
        return None if "Image" in sop_class.name or "US Volume" in sop_class.name else sop_class.name
    return "private object" if sop_class and sop_class.is_private and "Rows" not in dataset else None


def may_be_image(path: Path) -> bool:
    try:
        tags = ["SOPClassUID", "Modality", "Rows"]
        return not non_image_kind(pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=tags))
    except Exception:
        return True  # opening it will say what is wrong


def _picture_regions(dataset: Dataset) -> list[Dataset]:
    """The regions that show anatomy, without spectral traces, M-mode strips and colour bars."""
    regions = dataset.get("SequenceOfUltrasoundRegions") or []
    spatial = [region for region in regions if region.get("RegionSpatialFormat") == _SPATIAL_2D]
    return [region for region in spatial if region.get("RegionDataType") == _TISSUE] or spatial


def _box(region: Dataset) -> Box:
    top, left, bottom, right = (region.get(f"RegionLocation{end}") or 0 for end in ("MinY0", "MinX0", "MaxY1", "MaxX1"))
    return Box(top, left, bottom + 1, right + 1)


def _pixel_size(dataset: Dataset, regions: list[Dataset]) -> tuple[float, float] | None:
    sizes = [
        (abs(region.get("PhysicalDeltaY") or 0) * 10, abs(region.get("PhysicalDeltaX") or 0) * 10)
        for region in regions
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    if sizes:  # two views at different zooms have no one size
        return sizes[0] if min(sizes[0]) > 0 and np.allclose(sizes, sizes[0], rtol=0.01) else None
    for group in dataset.get("SharedFunctionalGroupsSequence") or []:
        dataset = (group.get("PixelMeasuresSequence") or [dataset])[0]
    spacing = numbers(dataset, "PixelSpacing")
    return stated_pixel_size(spacing[0], spacing[1]) if len(spacing) == 2 else None


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An element's values, however many it has."""
    value = dataset.get(keyword)
    return [] if value in (None, "") else [float(number) for number in np.atleast_1d(value)]


def _frame_times(dataset: Dataset, count: int) -> tuple[float, ...] | None:
    steps = numbers(dataset, "FrameTimeVector")
    if len(steps) != count:
        rates = [1000 / rate for rate in numbers(dataset, "CineRate") if rate]
        steps = (numbers(dataset, "FrameTime") or rates or [0.0])[:1] * count
    times = np.cumsum([0.0, *steps[1:]]) / 1000
    return tuple(times.tolist()) if times[-1] > 0 else None


def _text(dataset: Dataset, keyword: str) -> str | None:
    return str(dataset.get(keyword) or "").strip() or None


def read_header(path: Path, dataset: Dataset) -> ScanHeader:
    height, width, count = dataset.Rows, dataset.Columns, int(dataset.get("NumberOfFrames") or 1)
    check_size(path, height, width, count)
    regions = _picture_regions(dataset)
    boxes = [_box(region) for region in regions]
    # A region far past both edges was measured before the picture was scaled down, and no longer describes it.
    if any(box.bottom > height * _RESIZED_OVERSHOOT and box.right > width * _RESIZED_OVERSHOOT for box in boxes):
        regions, boxes = [], []
    clipped = [Box(max(b.top, 0), max(b.left, 0), min(b.bottom, height), min(b.right, width)) for b in boxes]
    return ScanHeader(
        height,
        width,
        count,
        pixel_size_mm=_pixel_size(dataset, regions),
        frame_times_s=_frame_times(dataset, count),
        modality=_text(dataset, "Modality"),
        regions=tuple(dict.fromkeys(b for b in clipped if b.bottom > b.top + 1 and b.right > b.left + 1)),
        patient_id=_text(dataset, "PatientID"),
        accession=_text(dataset, "AccessionNumber"),
    )
