"""The B-mode and contrast pictures within a clip's frames, and their outlines."""

from pathlib import Path

import numpy as np

from causal_imaging.cases.case import Case
from causal_imaging.engines.samples import PLAIN_PICTURE, View
from causal_imaging.errors import UserError
from causal_imaging.io.masks import iter_masks, mask_frame_count, read_mask
from causal_imaging.io.scan import Box, Frame, Mask, ScanHeader
from causal_imaging.transforms.contrast import ContrastExam

Files = tuple[Path, ...]

# Where the tissue moves less than this share of the picture, an outline fits whichever frame it was drawn on.
_STILL = 0.01


def outline_files(case: Case) -> dict[str, Files]:
    """The halves of a side-by-side clip show the same place, so without a still one outline serves both."""
    if case.image:
        return {"mask": case.masks, "video_mask": case.video_masks}
    return {"mask": case.masks or case.video_masks, "video_mask": case.video_masks or case.masks}


def outlined_frame(case: Case, clip: ScanHeader, files: Files) -> int | None:
    """The case's `frame`, or else the slice on which a stack of masks has its largest outline."""
    if case.frame is not None or not files or mask_frame_count(files, clip) == 1:
        return case.frame
    return int(np.argmax([np.count_nonzero(mask) for mask in iter_masks(files, clip, image=case.video)]))


def half_view(frame: Frame, box: Box, exam: ContrastExam, clip: ScanHeader, case: Case, files: Files) -> View:
    """One picture of the clip's frames, as a view of its own."""
    height, width = frame.shape[:2]
    regions = (_within(region, box) for region in clip.regions)
    inside = tuple(region for region in regions if region.bottom > region.top and region.right > region.left)
    header = ScanHeader(height, width, pixel_size_mm=clip.pixel_size_mm, regions=inside)
    truth = _outline(files, header, box, exam, clip, case) if files else None
    return View(frame, header, PLAIN_PICTURE, exam.reference, truth, (case.video or case.source, box))


def _within(region: Box, box: Box) -> Box:
    """The part of `region` that lies in `box`, counted from the box's corner."""
    top, bottom = max(region.top, box.top) - box.top, min(region.bottom, box.bottom) - box.top
    left, right = max(region.left, box.left) - box.left, min(region.right, box.right) - box.left
    return Box(top, left, bottom, right)


def _outline(files: Files, half: ScanHeader, box: Box, exam: ContrastExam, clip: ScanHeader, case: Case) -> Mask:
    """An outline at a half's size, or at the whole frame's, drawn on either half."""
    motion = np.abs(exam.curve.shifts[exam.curve.kept]).max()
    if case.frame is None and motion > _STILL * max(half.height, half.width):
        raise UserError(f"The clip of {case.name} moves by {motion:.0f} pixels. Give its outlined `frame` in a table.")
    try:
        return read_mask(files, half)
    except UserError:
        whole = read_mask(files, clip, image=case.video, frame=exam.reference)
    halves = [whole[:, *other.slices] for other in (box, exam.contrast_box, exam.bmode_box) if other]
    fitting = [mask for mask in halves if mask.shape[1:] == (half.height, half.width)]
    return next((mask for mask in fitting if mask.any()), fitting[0])
