"""Small DICOM files for tests."""

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

ULTRASOUND_IMAGE, ULTRASOUND_CLIP = "1.2.840.10008.5.1.4.1.1.6.1", "1.2.840.10008.5.1.4.1.1.3.1"


def region(top, left, bottom, right, cm_per_pixel=0.01, **tags):
    """An item for SequenceOfUltrasoundRegions: 2D tissue, with `bottom` and `right` excluded."""
    item = Dataset()
    item.RegionSpatialFormat = item.RegionDataType = 1
    item.RegionLocationMinY0, item.RegionLocationMinX0 = top, left
    item.RegionLocationMaxY1, item.RegionLocationMaxX1 = bottom - 1, right - 1
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = 3
    item.PhysicalDeltaX = item.PhysicalDeltaY = cm_per_pixel
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return item


def write_dicom(path, frames, *, syntax=uid.ExplicitVRLittleEndian, encoded=None, fragments=1, **tags):
    """Write an ultrasound file and return its path.

    Args:
        frames: (H, W), (H, W, 3), (T, H, W) or (T, H, W, 3), or None for an object with no image.
        encoded: each frame's compressed bytes, for a compressed `syntax`.
        tags: DICOM keywords, such as PatientID="007" or Modality="CT". None leaves an element out.
    """
    dataset = Dataset()
    dataset.SOPClassUID, dataset.Modality = ULTRASOUND_IMAGE, "US"
    for keyword in ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
        setattr(dataset, keyword, uid.generate_uid())
    if frames is not None:
        frames = np.asarray(frames)
        is_colour = frames.ndim > 2 and frames.shape[-1] == 3
        stack = frames if frames.ndim == 3 + is_colour else frames[None]
        count, dataset.Rows, dataset.Columns = stack.shape[:3]
        if count > 1:
            dataset.SOPClassUID, dataset.NumberOfFrames = ULTRASOUND_CLIP, count
        dataset.SamplesPerPixel = 3 if is_colour else 1
        dataset.PhotometricInterpretation = "RGB" if is_colour else "MONOCHROME2"
        dataset.BitsAllocated = dataset.BitsStored = stack.itemsize * 8
        dataset.HighBit = tags.get("BitsStored", dataset.BitsStored) - 1
        dataset.PixelRepresentation = int(stack.dtype.kind == "i")
        if is_colour:
            dataset.PlanarConfiguration = 0
            stack = stack.transpose(0, 3, 1, 2) if tags.get("PlanarConfiguration") else stack
        if encoded is None:
            data = stack.astype(stack.dtype.newbyteorder("<" if syntax.is_little_endian else ">")).tobytes()
            dataset.add_new("PixelData", "OW" if stack.itemsize > 1 else "OB", data)
        else:
            dataset.add_new("PixelData", "OB", encapsulate(encoded, fragments, has_bot=False))
            dataset["PixelData"].is_undefined_length = True
    for keyword, value in tags.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    path.parent.mkdir(parents=True, exist_ok=True)
    if pydicom.__version__.startswith("2."):
        dataset.is_little_endian, dataset.is_implicit_VR = syntax.is_little_endian, syntax.is_implicit_VR
        dataset.save_as(path, write_like_original=False)
    else:
        dataset.save_as(path, enforce_file_format=True)
    return path
