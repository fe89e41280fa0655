"""What the names of files and folders mean, by the conventions of public data sets."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from causal_imaging.cases.case import NORMAL, TEST, TRAIN, VALIDATION

COMMON_DIAGNOSES = frozenset({"benign", "malignant", NORMAL})
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "scans", "input", "volumes"})
MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "segmentation", "segmentations", "seg", "gt", "groundtruth", "annotations"}
)
MODALITY_WORDS = frozenset(
    {"bmode", "us", "bus", "still", "stills", "ceus", "contrast", "clip", "clips", "video", "videos", "cine"}
)

_NNUNET_SPLITS = {"tr": "train", "ts": "test", "val": "validation"}
_SPLIT_FOLDER_FILLERS = IMAGE_WORDS | MASK_WORDS | {"set", "data", "dataset", "split"}
_SURE = "masks?|segmentation|seg|gt"
_LESION = f"{_SURE}|labels?|tumou?r|lesion|nodule|roi"
_MASK_SUFFIX = re.compile(rf"(?P<base>.+?)[ _.-]+(?P<word>{_LESION}|other|superpixels)(?:[ _-]?\d+)?")
_MASK_PREFIX = re.compile(rf"(?P<word>{_SURE}|labels?)(?:[ _-]+|(?=\d)|$)(?P<base>.*)")
_NAMED_MASK = re.compile(r"(?P<base>.+?)[ _.-]+(?P<word>mask)[ _-].+")
_PATIENT_FOLDER = re.compile(r"(patient|pat|pt|subject|sub)[ _-]?\d+")


def plain(text: str) -> str:
    """Text as it is compared: lower case, single spaces, and one Unicode form (macOS stores accents apart)."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name. nnU-Net's `imagesTr` gives `images` and `train`."""
    name = re.sub(r"(?<![a-z])(ground|b)[ _-](truth|mode)", r"\1\2", plain(name))
    if match := re.fullmatch(r"(images|labels)(tr|ts|val)", name):
        return match[1], _NNUNET_SPLITS[match[2]]
    return tuple(re.findall(r"[^\W_]+", name))


def folder_split(name: str) -> str | None:
    """The split that a folder stands for: `test`, `Test set` and `imagesTs` do, `test of new probe` does not."""
    rest = [word for word in words(name) if word not in _SPLIT_FOLDER_FILLERS]
    return SPLIT_WORDS.get(rest[0]) if len(rest) == 1 else None


def is_patient_folder(name: str) -> bool:
    return bool(_PATIENT_FOLDER.fullmatch(plain(name)))


@dataclass(frozen=True)
class MaskName:
    """A file's name, read as that of a mask.

    Attributes:
        base: the stem of the scan that it belongs to; empty for a bare `mask.png`.
        is_sure: it is a mask even if no such scan is there. `liver_tumor.png` on its own is a scan.
        is_lesion: false for outlines of something else, such as BrEaST's `_other1`.
    """

    base: str
    is_sure: bool
    is_lesion: bool


def mask_name(stem: str) -> MaskName | None:
    if match := _MASK_SUFFIX.fullmatch(stem) or _MASK_PREFIX.fullmatch(stem):
        return MaskName(
            match["base"], bool(re.fullmatch(_SURE, match["word"])), bool(re.fullmatch(_LESION, match["word"]))
        )
    if match := _NAMED_MASK.fullmatch(stem):  # `scan_mask_liver`: which structure is meant is for a table to say
        return MaskName(match["base"], is_sure=True, is_lesion=False)
    return None
