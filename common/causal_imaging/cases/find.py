"""The one way from a folder, and perhaps a table, to cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from causal_imaging.cases.case import TRAIN, Case
from causal_imaging.cases.clips import clip_as_image, clip_as_video, pair_stills_with_clips
from causal_imaging.cases.folders import folder_cases
from causal_imaging.cases.listing import Listing, Notes, list_files
from causal_imaging.cases.naming import plain
from causal_imaging.cases.pacs import with_dicom_patients
from causal_imaging.cases.rawframes import is_exam_folder
from causal_imaging.cases.table import PATH_COLUMNS, Table, read_table
from causal_imaging.cases.table_cases import diagnosis_word, table_cases
from causal_imaging.errors import UserError
from causal_imaging.io.formats import Format, format_of
from causal_imaging.io.reader import natural_key, open_scan
from causal_imaging.io.scan import ScanHeader


@dataclass(frozen=True)
class FoundCases:
    """`cases` are in natural order and have unique names; `skipped` counts what was passed over, by reason."""

    root: Path
    cases: tuple[Case, ...]
    skipped: Mapping[str, int]


def find_cases(
    dataset_dir: str | Path,
    cases: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    diagnoses: Mapping[str, str] | None = None,
    clips_are_contrast: bool = False,
    exclude: Sequence[Path] = (),
) -> FoundCases:
    """Find the cases in a folder, or the one case in a file. No pixel is decoded: an unreadable scan is still a case.

    Args:
        cases: a table, CSV or xlsx, looked for in the working directory and then in `dataset_dir`.
        columns: our column names to the table's headings, such as `{"image": "Scan file"}`.
        diagnoses: the study's words or numbers to ours, such as `{"0": "benign", "1": "malignant"}`.
        clips_are_contrast: a clip is a case's `video`, not its `image`.
        exclude: folders that are not searched.
    """
    found, faults = survey_cases(dataset_dir, cases, columns, diagnoses, clips_are_contrast, exclude)
    faults += [
        f"{cases or found.root}: one patient has '{first.name}' in {first.split or TRAIN} and '{second.name}' in "
        f"{second.split or TRAIN}. Put each patient in one split, or correct the table's 'group' column."
        for first, second in patients_across_splits(found.cases)
    ]
    if faults:
        more = f" `causal-imaging check` lists this and {len(faults) - 1} more." if len(faults) > 1 else ""
        raise UserError(faults[0] + more)
    return found


def survey_cases(
    dataset_dir: str | Path,
    cases: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    diagnoses: Mapping[str, str] | None = None,
    clips_are_contrast: bool = False,
    exclude: Sequence[Path] = (),
) -> tuple[FoundCases, list[str]]:
    """As `find_cases`, but rows at fault are left out and described, and leaks are left for the caller to find."""
    notes = Notes()
    words = {diagnosis_word(theirs): diagnosis_word(ours) for theirs, ours in _mapping("diagnoses", diagnoses).items()}
    listing, only = _list(Path(str(dataset_dir)).expanduser(), exclude, notes)
    table = _read_table(cases, _mapping("columns", columns), listing.root)
    found, unused = folder_cases(listing, words, notes)
    if only:
        found = [_only_case(only, found, listing)]

    headers = _dicom_headers(found)
    found = with_dicom_patients(found, headers)
    if table:
        unused |= {case.source: "scan that is not in the table" for case in found}
        # With one file asked for, the other rows are none of this run's business.
        found = table_cases(table, listing, found, headers, words, Notes() if only else notes)
        found = [case for case in found if only in (None, case.image, case.video)]

    if clips_are_contrast:
        found = [clip_as_video(case) if not case.video and _is_clip(case.source, headers) else case for case in found]
        if not table or table.columns.isdisjoint(PATH_COLUMNS):
            found = pair_stills_with_clips(found)
    else:
        found = [clip_as_image(case) for case in found]

    used = {path for case in found for path in (case.image, case.video, *case.masks, *case.video_masks)}
    for path, reason in unused.items():
        if not only and path not in used and path.parent not in used:
            notes.skip(reason)
    if not found and not notes.faults:
        passed_over = "; ".join(f"{reason}: {count}" for reason, count in notes.skipped.items()) or "nothing"
        where = f"The table {table.path} has no row for {only}" if table else f"No scans found in {listing.root}"
        raise UserError(f"{where} (skipped: {passed_over}). Check `dataset_dir`.")
    found.sort(key=lambda case: (natural_key(case.name), case.name))
    return FoundCases(listing.root, tuple(found), dict(sorted(notes.skipped.items()))), notes.faults


def patients_across_splits(cases: Sequence[Case]) -> list[tuple[Case, Case]]:
    """Two cases for each patient who is in two splits. A case without a split counts as training."""
    sides: dict[str, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        if case.group:
            sides[plain(case.group)].setdefault(case.split or TRAIN, case)
    return [(first, others[0]) for first, *others in map(dict.values, sides.values()) if others]


def _mapping(setting: str, value: Mapping[str, str] | None) -> dict[str, str]:
    if value is not None and not isinstance(value, Mapping):
        raise UserError(f"""`{setting}` is {value!r}, but must be a mapping, written as '{{"from": "to"}}'.""")
    return {plain(str(key)): str(item) for key, item in (value or {}).items()}


def _list(path: Path, exclude: Sequence[Path], notes: Notes) -> tuple[Listing, Path | None]:
    """The files to consider, and the one scan that was asked for, if `path` is one."""
    if not path.exists():
        raise UserError(f"`dataset_dir` is {path}, which does not exist.")
    if path.is_dir():
        listing = list_files(path.resolve(), exclude, notes)
        is_one_exam = is_exam_folder(listing.root, listing.pictures)
        return (replace(listing, root=listing.root.parent) if is_one_exam else listing), None
    beside = list_files(path.parent.resolve(), exclude, Notes(), in_depth=False)  # its masks may be among them
    return beside, beside.root / path.name


def _only_case(path: Path, cases: Sequence[Case], listing: Listing) -> Case:
    for case in cases:
        if path in case.masks:
            raise UserError(f"`dataset_dir` is {path}, which is the mask of {case.name}. Give the scan, or its folder.")
    return next((case for case in cases if case.source == path), Case(listing.name(path), path))


def _read_table(cases: str | Path | None, columns: Mapping[str, str], root: Path) -> Table | None:
    if not cases:
        if columns:
            raise UserError("`columns` names the headings of a table, but there is none. Give it in `cases`.")
        return None
    path = Path(str(cases)).expanduser()
    for place in (path, root / path):
        if place.is_file():
            return read_table(place, columns)
    raise UserError(f"`cases` is {path}, which is neither in the working directory nor in {root}.")


def _dicom_headers(cases: Sequence[Case]) -> dict[Path, ScanHeader]:
    headers = {}
    for case in cases:
        with suppress(UserError, OSError):  # it is refused by name when its pixels are wanted
            if format_of(case.source) is Format.DICOM:
                headers[case.source] = open_scan(case.source).header
    return headers


def _is_clip(path: Path, headers: Mapping[Path, ScanHeader]) -> bool:
    with suppress(UserError, OSError):
        if path.is_dir() or format_of(path) is Format.VIDEO:
            return True
        return (headers.get(path) or open_scan(path).header).frame_count > 1
    return False
