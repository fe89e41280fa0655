"""The further forms in which inference writes a case's masks on request."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from causal_imaging.extras import require_extra
from causal_imaging.io.formats import Format, format_of
from causal_imaging.io.frame_masks import FrameMasks
from causal_imaging.io.reader import frame_files

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskFormat:
    """`column` of predictions.csv names the file, which lies in the folder `column` + "s"."""

    column: str
    suffix: str
    write: Callable[[Path, FrameMasks], None]
    suits: Callable[[Path], bool] = lambda source: True


def mask_formats(model: str, dicom_seg: bool = False, prelabels: bool = False) -> list[MaskFormat]:
    """`model` is the name that the files give as their author. Their libraries are slow to import."""
    formats = []
    if dicom_seg:
        require_extra("highdicom", "dicom")
        from causal_imaging.io.dicom_seg import write_dicom_seg

        logger.info("Each DICOM input also gets a DICOM SEG. Those carry their patient's name and ID.")
        formats.append(MaskFormat("segmentation", ".seg.dcm", partial(write_dicom_seg, model=model), _is_dicom))
    if prelabels:
        from causal_imaging.io.slicer import write_prelabel

        formats.append(MaskFormat("prelabel", ".seg.nrrd", partial(write_prelabel, model=model)))
    return formats


def _is_dicom(source: Path) -> bool:
    return format_of(frame_files(source)[0] if source.is_dir() else source) is Format.DICOM
