"""Giving DDTI's XML files and COCO's JSON files to the scans that they outline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq
from pathlib import Path
from xml.etree import ElementTree

from causal_imaging.cases.case import Case
from causal_imaging.cases.listing import Notes
from causal_imaging.cases.naming import SPLIT_WORDS, plain, words
from causal_imaging.errors import UserError
from causal_imaging.io.annotations import outlined_images, read_annotation
from causal_imaging.io.formats import stem

# Its two free-text reports are left out: they could name anybody.
_DDTI_FIELDS = ("age", "sex", "composition", "echogenicity", "margins", "calcifications", "tirads")


def attach_polygon_files(
    cases: Sequence[Case], documents: Sequence[Path], unused: dict[Path, str], notes: Notes
) -> list[Case]:
    """A scan that has mask pictures keeps those alone. Documents that outline nothing are added to `unused`."""
    updated = {case.source: case for case in cases}
    by_stem: dict[str, list[Path]] = defaultdict(list)
    by_ddti_file: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in updated if documents else ():
        by_stem[stem(path)].append(path)
        by_ddti_file[path.parent, stem(path).rpartition("_")[0]].append(path)
    has_pictures = {case.source for case in cases if case.masks}

    for document in documents:
        is_xml = document.suffix.lower() == ".xml"
        views = by_ddti_file.get((document.parent, document.stem), []) if is_xml else []
        try:
            names = outlined_images(document)
        except UserError as error:
            # A broken `7.xml` beside `7_1.jpg` is still its mask, and spoils that case alone when it is read.
            names = {view.name for view in views}
            if not views:
                notes.faults.append(str(error))
        if is_xml:
            stems = {plain(stem(Path(name))) for name in names}
            outlined = [view for view in views if plain(stem(view)) in stems]
            fields = _ddti_fields(document) if views else None
            for view in views if fields is not None else ():
                updated[view] = replace(updated[view], group=str(document), extra=fields or {})
        else:
            outlined = _coco_scans(document, by_stem, notes) if names else []
        outlined = [scan for scan in outlined if scan not in has_pictures]
        for scan in outlined:
            updated[scan] = replace(updated[scan], masks=(*updated[scan].masks, document))
        if not outlined:
            unused[document] = "XML or JSON that outlines no scan"
    return list(updated.values())


def _ddti_fields(document: Path) -> dict[str, str] | None:
    try:
        case = ElementTree.parse(document).getroot()
    except (OSError, ElementTree.ParseError):
        return None
    return {name: case.findtext(name, "").strip() for name in _DDTI_FIELDS} if case.tag == "case" else None


def _coco_scans(document: Path, by_stem: dict[str, list[Path]], notes: Notes) -> list[Path]:
    its_splits = _splits_named(document.stem)

    def closeness(scan: Path, parts: list[str]) -> tuple[int, int, bool, bool]:
        same_ending = _shared_length([plain(part) for part in reversed(scan.parent.parts)], parts[-2::-1])
        same_start = _shared_length(scan.parts, document.parts)
        same_split = bool(its_splits & _splits_named(" ".join(scan.parts[-3:-1])))
        return same_ending, same_start, same_split, plain(scan.name) == parts[-1]

    scans = []
    for name in (marked.name for entries in read_annotation(document).by_stem.values() for marked in entries):
        parts = [plain(part) for part in name.parts]
        ranked = sorted(
            ((closeness(scan, parts), scan) for scan in by_stem.get(stem(Path(name.name)), [])), reverse=True
        )
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            notes.faults.append(
                f"{document} outlines '{name}', which may be {ranked[0][1]} or {ranked[1][1]}. "
                "Give a `cases` table with an 'image' and a 'mask' column."
            )
        elif ranked:
            scans.append(ranked[0][1])
    return list(dict.fromkeys(scans))


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _splits_named(text: str) -> set[str]:
    """COCO's own `instances_val2017.json` outlines `val2017/`."""
    return {SPLIT_WORDS[bare] for word in words(text) if (bare := word.rstrip("0123456789")) in SPLIT_WORDS}
