"""A case to one sample: its B-mode image, its chosen contrast frames, and what is known of them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from causal_imaging.cases.case import Case
from causal_imaging.engines.samples import CaseReader, Opener, Sample, View, as_bytes, channels_first
from causal_imaging.errors import UserError
from causal_imaging.io.masks import read_mask
from causal_imaging.io.reader import open_scan
from causal_imaging.io.scan import Scan
from causal_imaging.transforms.contrast import read_exam
from ceusformer.halves import half_view, outline_files, outlined_frame
from ceusformer.modalities import BMODE, CONTRAST, used_modalities


class ExamReader(CaseReader):
    """Args:
    accept_clips: for B-mode weights, whether a case may have a clip. True only if the training cases had clips, so
        that nobody takes a B-mode result for a contrast one.
    frames, contrast_side, frame_selection, align: see `read_exam`.
    shuffle_frames: put the chosen frames in a random order, to test what their order is worth.
    """

    def __init__(
        self,
        classes: Sequence[str] = ("benign", "malignant"),
        modalities: str = "bmode",
        accept_clips: bool = False,
        frames: int = 7,
        contrast_side: str = "auto",
        frame_selection: str = "curve",
        align: bool = True,
        shuffle_frames: bool = False,
        ultrasound: bool = True,
    ) -> None:
        super().__init__(ultrasound=ultrasound)
        self.classes, self.modalities, self.accept_clips = list(classes), used_modalities(modalities), accept_clips
        self.frames, self.contrast_side, self.frame_selection = frames, contrast_side, frame_selection
        self.align, self.shuffle_frames = align, shuffle_frames

    def samples(self, case: Case, with_truth: bool, opener: Opener = open_scan) -> Iterator[Sample]:
        still = self.open(case, case.image, opener) if case.image else None
        if still and still.header.frame_count > 1:
            if case.video:
                raise UserError(
                    f"{case.name} has {still.header.frame_count} frames. Beside a `video`, give one picture."
                )
            case, still = replace(case, image=None, video=case.image), None
        self._require_modalities(case)
        outlines = outline_files(case if with_truth else replace(case, masks=(), video_masks=()))

        sample: Sample = {"views": {}}
        if still and BMODE in self.modalities:
            truth = read_mask(outlines["mask"], still.header, image=case.image) if outlines["mask"] else None
            sample["views"]["mask"] = View(still.frame(), still.header, case.source, truth=truth)
        if case.video and (CONTRAST in self.modalities or not still):
            self._add_clip(sample, case, self.open(case, case.video, opener), outlines)
        if "mask" in sample["views"]:
            sample["image"] = channels_first(sample["views"]["mask"].frame)
        yield sample | self._targets(case, sample["views"]) if with_truth else sample

    def _require_modalities(self, case: Case) -> None:
        if CONTRAST in self.modalities and not case.video:
            raise UserError(
                f"{case.name} has no contrast clip, and these weights were trained on {' and '.join(self.modalities)}. "
                "Give its clip in a table's `video` column."
            )
        if CONTRAST not in self.modalities and case.video and not self.accept_clips:
            raise UserError(
                f"{case.name} has a video, and these weights know B-mode pictures only. For contrast clips, train on "
                "your own: python -m monai.bundle run training --config_file configs/train.json --dataset_dir EXAMS "
                "--output_dir RUN"
            )

    def _add_clip(self, sample: Sample, case: Case, clip: Scan, outlines: dict[str, tuple[Path, ...]]) -> None:
        if clip.header.frame_count == 1:
            raise UserError(f"The video of {case.name} is a single picture, which shows no change in contrast.")
        case = replace(case, frame=outlined_frame(case, clip.header, outlines["video_mask"]))
        exam = read_exam(
            clip,
            frames=self.frames,
            contrast_side=self.contrast_side,
            selection=self.frame_selection,
            align=self.align,
            reference=case.frame,
        )
        views = sample["views"]
        if BMODE in self.modalities and "mask" not in views:
            if exam.bmode is None or exam.bmode_box is None:
                raise UserError(
                    f"{case.name} has contrast only, and these weights were trained with B-mode. Give its picture in a "
                    "table's `image` column or, if the frames hold both, set --contrast_side to left or right."
                )
            views["mask"] = half_view(exam.bmode, exam.bmode_box, exam, clip.header, case, outlines["mask"])
        if CONTRAST in self.modalities:
            points = np.searchsorted(exam.curve.indices, exam.frame_indices)
            brightest = exam.frames[exam.curve.intensity[points].argmax()]
            views["video_mask"] = half_view(
                brightest, exam.contrast_box, exam, clip.header, case, outlines["video_mask"]
            )
            order = np.arange(self.frames)
            if self.shuffle_frames:
                np.random.default_rng(zlib.crc32(case.name.encode(errors="replace"))).shuffle(order)
            times = exam.curve.times[points].astype(np.float32)
            sample |= {"video": channels_first(exam.frames[order]), "frame_times": times, "exam": exam}

    def _targets(self, case: Case, views: dict[str, View]) -> Sample:
        if case.diagnosis not in self.classes:
            raise UserError(
                f"{case.name} is '{case.diagnosis}', and the classes are {', '.join(self.classes)}. "
                "Map it with --diagnoses."
            )
        targets: Sample = {"class_index": np.array(self.classes.index(case.diagnosis), dtype=np.int64)}
        for name, view in views.items():
            targets[name] = (
                np.zeros((1, *view.frame.shape[:2]), np.uint8) if view.truth is None else as_bytes(view.truth)
            )
            targets[f"has_{name}"] = np.array(view.truth is not None, dtype=np.float32)
        return targets
