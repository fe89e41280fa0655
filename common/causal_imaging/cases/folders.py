"""Cases from the layout of a folder: what is a scan, and what its place says about it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from causal_imaging.cases.case import Case
from causal_imaging.cases.listing import Listing, Notes
from causal_imaging.cases.naming import COMMON_DIAGNOSES, folder_split, is_patient_folder, plain
from causal_imaging.cases.pairing import pair_masks
from causal_imaging.cases.polygon_files import attach_polygon_files
from causal_imaging.cases.rawframes import exam_cases, is_exam_folder


def folder_cases(listing: Listing, diagnoses: Mapping[str, str], notes: Notes) -> tuple[list[Case], dict[Path, str]]:
    """One case per scan, with every clip still in `image`; and the files left over, each with its reason."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in listing.pictures:
        by_folder[path.parent].append(path)
    exams = {folder: paths for folder, paths in by_folder.items() if is_exam_folder(folder, paths)}
    pairing = pair_masks(
        listing, [path for folder, paths in by_folder.items() if folder not in exams for path in paths]
    )
    unused = dict(pairing.unused)
    cases = [Case(listing.name(scan), scan, tuple(sorted(masks))) for scan, masks in pairing.masks.items()]
    cases = attach_polygon_files(cases, listing.documents, unused, notes)
    cases += exam_cases(listing, exams, unused, notes)

    classes = _class_folders([listing.parts(folder) for folder in by_folder], diagnoses)
    own_class = plain(listing.root.name) if plain(listing.root.name) in COMMON_DIAGNOSES else None
    for index, case in enumerate(cases):
        folders = listing.parts(case.source)[:-1]
        named = [plain(name) for name in folders if plain(name) in classes]
        diagnosis = case.diagnosis or (named[-1] if named else own_class)
        # Patients are often numbered afresh in each class.
        patient = next((f"{diagnosis}/{name}" for name in folders if is_patient_folder(name)), None)
        cases[index] = replace(
            case,
            diagnosis=diagnosis and diagnoses.get(diagnosis, diagnosis),
            group=case.group or patient,
            split=next(filter(None, map(folder_split, reversed(folders))), None),
        )
    return cases, unused


def _class_folders(folders: Sequence[tuple[str, ...]], diagnoses: Mapping[str, str]) -> set[str]:
    """The folder names that stand for a diagnosis."""
    names = {plain(name) for folder in folders for name in folder}
    classes = names & {*COMMON_DIAGNOSES, *diagnoses, *diagnoses.values()}
    numbers = {name for name in names if name.isdigit()}
    # `0/` and `1/` are patients, not classes, when there is also a `2/` that is no class, or a class in words.
    return classes if classes == numbers else classes - numbers
