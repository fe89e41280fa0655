"""DICOM Segmentation objects, through highdicom. Unlike every other output, they carry their patient's fields."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
import pydicom
from highdicom.spatial import get_image_coordinate_system
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag

from causal_imaging import __version__
from causal_imaging.errors import UserError
from causal_imaging.io.atomic import replacing
from causal_imaging.io.frame_masks import FrameMasks
from causal_imaging.io.limits import check_volume_bytes
from causal_imaging.io.reader import frame_files

_REFERENCES = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# Type 2: these may be empty, and old or anonymised files leave them out.
_PATIENT_AND_STUDY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_OLD_SEPARATORS = {"StudyDate": ".", "PatientBirthDate": ".", "StudyTime": ":"}
# Retired classes, which highdicom does not know.
_SUCCESSORS = {
    "1.2.840.10008.5.1.4.1.1.6": pydicom.uid.UltrasoundImageStorage,
    "1.2.840.10008.5.1.4.1.1.3": pydicom.uid.UltrasoundMultiFrameImageStorage,
}
_LONGEST_TEXT = 64


def write_dicom_seg(path: Path, masks: FrameMasks, model: str) -> None:
    """One binary segment per structure, in a new series of the source's study. Each frame names its source frame."""
    files = frame_files(masks.source) if masks.source.is_dir() else [masks.source]
    sources = [_read_source(file) for file in files]
    pixel_count = len(masks.indices) * masks[0].size
    is_placed = get_image_coordinate_system(sources[0]) and len(masks.indices) == masks.header.frame_count
    check_volume_bytes(f"The DICOM SEG of {masks.source}", pixel_count if is_placed else pixel_count // 8)
    stored_class = sources[0].SOPClassUID
    for source in sources:
        source.SOPClassUID = _SUCCESSORS.get(stored_class, stored_class)
    try:
        segmentation = (_in_space if is_placed else _by_frame)(list(map(_without_patient, sources)), masks, model)
        for element in segmentation.iterall():
            if element.keyword == "ReferencedSOPClassUID":
                element.value = stored_class
        segmentation.copy_patient_and_study_information(sources[0])
    except (
        ValueError,
        KeyError,
        AttributeError,
        TypeError,
        IndexError,
    ) as error:  # its text can quote the patient's fields
        raise UserError(
            f"No DICOM SEG can refer to {masks.source}: its class, series or geometry does not follow the standard. "
            "Export it again, or leave out --dicom_seg."
        ) from error
    for keyword, separator in _OLD_SEPARATORS.items():
        setattr(segmentation, keyword, str(segmentation.get(keyword) or "").replace(separator, ""))
    for measures in segmentation.SharedFunctionalGroupsSequence[0].get("PixelMeasuresSequence", ()):
        measures.setdefault("SliceThickness", None)  # highdicom reads no file that leaves it out
    with replacing(path) as partial:
        segmentation.save_as(partial)


def _read_source(file: Path) -> Dataset:
    source = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    for keyword in _REFERENCES:
        if not source.get(keyword):
            raise UserError(f"{file} has no {keyword}, which a DICOM SEG must refer to. Leave out --dicom_seg.")
    source.decode()  # its text is copied into an object in UTF-8
    return source


def _without_patient(source: Dataset) -> Dataset:
    """highdicom needs these present, refuses some that real files hold, and logs a name that it finds odd."""
    blank = copy.deepcopy(source)
    for keyword in _PATIENT_AND_STUDY:
        setattr(blank, keyword, None)
    for keyword in ("SliceThickness", "Modality"):
        blank.setdefault(keyword, None)
    return blank


def _in_space(sources: list[Dataset], masks: FrameMasks, model: str) -> highdicom.seg.Segmentation:
    """For frames with a position in the patient, as CT and MR have."""
    return _segmentation(sources, masks, masks.indices, model)


def _by_frame(sources: list[Dataset], masks: FrameMasks, model: str) -> highdicom.seg.Segmentation:
    """For frames with no position, as in ultrasound. highdicom builds one such frame; the rest repeat its pattern."""
    first, is_clip = sources[0], "NumberOfFrames" in sources[0] and len(sources) == 1
    size = masks.header.pixel_size_mm
    measures = highdicom.PixelMeasuresSequence(size or (1, 1), slice_thickness=None)  # it insists on one for a clip
    for keyword in ("ImagePositionPatient", "PerFrameFunctionalGroupsSequence"):
        first.pop(keyword, None)
    first.NumberOfFrames, first.SharedFunctionalGroupsSequence = 1, [Dataset()]
    first.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = measures
    segmentation = _segmentation([first], masks, masks.indices[:1], model, further_source_images=sources[1:])
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    shared.pop("PixelMeasuresSequence", None)
    if size:
        shared.PixelMeasuresSequence = measures
    if masks.header.frame_count == 1:
        return segmentation

    dimension = Dataset()
    dimension.DimensionOrganizationUID = segmentation.DimensionIndexSequence[0].DimensionOrganizationUID
    dimension.DimensionIndexPointer = Tag("TemporalPositionIndex")
    dimension.FunctionalGroupPointer = Tag("FrameContentSequence")
    segmentation.DimensionIndexSequence.append(dimension)
    groups = []
    for position, index in enumerate(masks.indices, 1):
        for number, pattern in enumerate(segmentation.PerFrameFunctionalGroupsSequence, 1):
            groups.append(group := copy.deepcopy(pattern))
            content = group.FrameContentSequence[0]
            content.DimensionIndexValues, content.TemporalPositionIndex = [number, position], position
            reference = group.DerivationImageSequence[0].SourceImageSequence[0]
            if is_clip:
                reference.ReferencedFrameNumber = index + 1
            else:
                reference.ReferencedSOPInstanceUID = sources[index].SOPInstanceUID
    segmentation.PerFrameFunctionalGroupsSequence, segmentation.NumberOfFrames = groups, len(groups)
    segmentation.PixelData = _bits(masks)
    return segmentation


def _bits(masks: FrameMasks) -> bytes:
    """Frames follow each other without padding, so they are packed eight at a time, which fills whole bytes."""
    indices = masks.indices
    runs = ([masks[index] for index in indices[start : start + 8]] for start in range(0, len(indices), 8))
    bits = b"".join(np.packbits(run, bitorder="little").tobytes() for run in runs)
    return bits + b"\0" * (len(bits) % 2)


def _short(text: str) -> str:
    return re.sub(r"[\\\s]+", " ", text)[:_LONGEST_TEXT]


def _segmentation(
    sources: list[Dataset],
    masks: FrameMasks,
    indices: Sequence[int],
    model: str,
    further_source_images: Sequence[Dataset] = (),
) -> highdicom.seg.Segmentation:
    algorithm = highdicom.AlgorithmIdentificationSequence(_short(model), codes.DCM.ArtificialIntelligence, __version__)
    lesion, tissue = (codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Lesion), (codes.SCT.Tissue,) * 2
    segments = [
        highdicom.seg.SegmentDescription(
            number, _short(name), *(lesion if name.casefold() == "lesion" else tissue), "AUTOMATIC", algorithm
        )
        for number, name in enumerate(masks.structures, 1)
    ]
    return highdicom.seg.Segmentation(
        source_images=sources,
        further_source_images=further_source_images,
        pixel_array=np.stack([np.moveaxis(masks[index], 0, -1) for index in indices]),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        omit_empty_frames=False,  # an empty frame is a finding too
        series_instance_uid=highdicom.UID(),
        series_number=300,
        series_description="Model-labelled; for research, not for diagnosis",
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        content_label="MODEL_LABELLED",
        content_qualification="RESEARCH",
        manufacturer="causal-imaging",
        manufacturer_model_name=_short(model),
        software_versions=__version__,
        device_serial_number="none",
        specific_character_set="ISO_IR 192",
    )
