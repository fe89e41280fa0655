"""Telling masks from scans, and giving each mask to its scan, by name alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from causal_imaging.cases.listing import Listing
from causal_imaging.cases.naming import IMAGE_WORDS, MASK_WORDS, SPLIT_WORDS, MaskName, mask_name, plain, words
from causal_imaging.io.formats import stem

Place = tuple[str, ...]
"""A folder without its role words, so that `train/images` and `train/masks` are the same place."""


@dataclass(frozen=True)
class Pairing:
    """`masks` has a key for every scan; `unused` gives each mask that was left over its reason."""

    masks: dict[Path, list[Path]]
    unused: dict[Path, str]


@dataclass(frozen=True)
class _File:
    path: Path
    place: Place
    stem: str
    in_mask_folder: bool


def pair_masks(listing: Listing, pictures: Sequence[Path]) -> Pairing:
    files = _describe(listing, pictures)
    named = {(file.place, file.stem) for file in files if not file.in_mask_folder}
    scans, masks = list[_File](), list[tuple[_File, MaskName]]()
    for file in files:
        name = mask_name(file.stem)
        if file.in_mask_folder or file.path.name.lower().endswith(".seg.nrrd"):
            exact = MaskName(file.stem, is_sure=True, is_lesion=True)
            masks.append((file, exact if file.in_mask_folder and (file.place, file.stem) in named else name or exact))
        elif name and (name.is_sure or (file.place, name.base) in named):
            masks.append((file, name))
        else:
            scans.append(file)

    # nnU-Net keeps one case's channels in `case_0000`, `case_0001`, and their one mask in `case`.
    outlined = {(file.place, name.base) for file, name in masks if file.in_mask_folder}
    further = {
        scan.path: "further nnU-Net channel"
        for scan in scans
        if re.search(r"_000[1-9]$", scan.stem) and (scan.place, scan.stem[:-5]) in outlined
    }
    pairing = Pairing({scan.path: [] for scan in scans if scan.path not in further}, further)
    index = _ScanIndex([scan for scan in scans if scan.path in pairing.masks])
    for file, name in masks:
        owners = index.owners(file, name.base)
        if not owners:
            pairing.unused[file.path] = "mask without a scan"
        elif not name.is_lesion:
            pairing.unused[file.path] = "mask of something other than the lesion"
        else:
            for owner in owners:
                pairing.masks[owner].append(file.path)
    for scan, found in pairing.masks.items():
        # `masks/liver/a.png` and `masks/tumour/a.png` are different things, and their union would be neither.
        if len({mask.parent for mask in found}) > 1:
            pairing.unused.update(dict.fromkeys(found, "one of a scan's masks in several folders"))
            pairing.masks[scan] = []
    return pairing


class _ScanIndex:
    def __init__(self, scans: Sequence[_File]) -> None:
        self._by_name: dict[tuple[Place, str], list[Path]] = defaultdict(list)
        self._by_short_name: dict[tuple[Place, str], list[Path]] = defaultdict(list)
        self._by_place: dict[Place, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for scan in scans:
            self._by_name[scan.place, scan.stem].append(scan.path)
            self._by_short_name[scan.place, _short(scan.stem)].append(scan.path)
            self._by_place[scan.place].append(scan.path)
            self._by_stem[scan.stem].append(scan.path)

    def owners(self, mask: _File, base: str) -> list[Path]:
        """The scans with this name in the same place, else the only scan that can be meant."""
        if exact := self._by_name.get((mask.place, base)) or self._by_short_name.get((mask.place, base)):
            return exact
        if beside := self._by_place.get(mask.place):
            is_nameless = base in ("", "segmentation")  # 3D Slicer saves `Segmentation.seg.nrrd`
            return beside if is_nameless and len(beside) == 1 else []
        elsewhere = self._by_stem.get(base, [])
        # A mask in a patient's own folder never goes to another patient's scan of the same name.
        is_kept_apart = mask.in_mask_folder or "mask" in _role(mask.path.parent.name)
        return elsewhere if is_kept_apart and len(elsewhere) == 1 else []


def _short(scan_stem: str) -> str:
    """A scan's name without the part that its mask lacks: nnU-Net's channel `_0000`, or the word `image`."""
    return re.sub(r"^(image|img|volume)[ _-]*|_0000$|[ _-]+(image|img)$", "", scan_stem)


def _describe(listing: Listing, pictures: Sequence[Path]) -> list[_File]:
    folders = {listing.parts(path)[:-1] for path in pictures}
    beside_images = {
        folder[:depth] for folder in folders for depth, name in enumerate(folder) if _role(name) == {"image"}
    }
    described = {}
    for folder in folders:
        place, holds_masks = [], False
        for depth, name in enumerate(folder):
            rest = [word for word in words(name) if word not in IMAGE_WORDS and word not in MASK_WORDS]
            # `Dataset_BUSI_with_GT` holds scans; `Task1_GroundTruth` beside `Task1_Input` does not.
            is_plain = all(word in SPLIT_WORDS for word in rest) or folder[:depth] in beside_images
            if _role(name) == {"image"} or (_role(name) == {"mask"} and is_plain):
                holds_masks = _role(name) == {"mask"}
                place += [" ".join(rest)] if rest else []
            else:
                place.append(plain(name))
        described[folder] = tuple(place), holds_masks
    files = []
    for path in pictures:
        where, in_mask_folder = described[listing.parts(path)[:-1]]
        files.append(_File(path, where, plain(stem(path)), in_mask_folder))
    return files


def _role(folder_name: str) -> set[str]:
    known = {"image": IMAGE_WORDS, "mask": MASK_WORDS}
    return {role for role, role_words in known.items() if role_words.intersection(words(folder_name))}
