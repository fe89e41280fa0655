"""From a contrast clip to a few aligned frames that span the enhancement."""

from causal_imaging.transforms.contrast.curve import SELECTIONS, TimeIntensityCurve, curve_rows
from causal_imaging.transforms.contrast.exam import ContrastExam, read_exam
from causal_imaging.transforms.contrast.layout import CONTRAST_SIDES

__all__ = ["CONTRAST_SIDES", "SELECTIONS", "ContrastExam", "TimeIntensityCurve", "curve_rows", "read_exam"]
