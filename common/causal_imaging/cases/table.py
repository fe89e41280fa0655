"""A case table, CSV or xlsx, as rows of text under our own column names."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

from causal_imaging.cases.naming import COMMON_DIAGNOSES, plain
from causal_imaging.errors import UserError, nearest_hint
from causal_imaging.io.spreadsheet import unescape_cell

MILLIMETRES_PER = {"mm": 1.0, "cm": 10.0, "um": 0.001}
PATH_COLUMNS = ("image", "video")
ID_COLUMNS = ("accession", "patient_id", "group")

# Our name for each column, then other headings that mean the same, best first. Only letters and digits count.
_HEADINGS = {
    "image": ("imagefilename", "imagepath", "imagefile", "imagename", "filename", "filepath", "file", "path"),
    "mask": ("masktumorfilename", "maskfilename", "maskpath", "maskfile", "masks"),
    "video": ("videofilename", "videopath", "videofile"),
    "video_mask": (),
    "frame": (),
    **{f"pixel_size_{unit}": (f"pixelspacing{unit}",) for unit in MILLIMETRES_PER},
    "diagnosis": (),
    "group": (),
    "split": (),
    "patient_id": ("patient", "mrn", "subjectid"),
    "accession": ("accessionnumber", "accessionno"),
}
_IDENTIFYING = re.compile(
    r"(patients?|first|last|full|family|given|sur)?name|.*birth.*|dob|.*(address|phone|email|accession).*"
    r"|mrn|(patient|subject)(id|no|number)?|(hospital|record|medicalrecord|nhs)(id|no|number)"
)
_HEADER_WITHIN = 50  # rows, to leave room for a title and notes
_OPEN_QUOTE = "\0end"  # a last line, which ends up inside a cell if a quote has swallowed the rest of the file

Grid = list[list[str]]


@dataclass(frozen=True)
class Row:
    """`number` is the row's number in a spreadsheet. `cells` has a key for each of our columns that the table has."""

    number: int
    cells: Mapping[str, str]
    extra: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: frozenset[str]
    rows: tuple[Row, ...]


def read_table(path: Path, columns: Mapping[str, str]) -> Table:
    """Read the sheet, separator and header row under which most headings are known.

    Args:
        columns: our name to the table's heading, for headings that are not known.
    """
    _check_column_names(path, columns)
    grids = list(_sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm", ".xls") else _splittings(path))
    starts = [(grid, index) for grid in grids for index in range(min(len(grid), _HEADER_WITHIN)) if any(grid[index])]
    if not starts:
        raise UserError(
            f"The table {path} is empty. It needs a header row, with an 'image' column, and a row per scan."
        )

    def known_then_width(start: tuple[Grid, int]) -> tuple[int, int]:
        headings = start[0][start[1]]
        known = len(_positions(headings, columns))
        return known, 0 if known else sum(map(bool, headings))

    grid, header_at = max(starts, key=known_then_width)
    headings = grid[header_at]
    body = [(number, cells) for number, cells in enumerate(grid[header_at + 1 :], header_at + 2) if any(cells)]
    body = [(number, cells + [""] * (len(headings) - len(cells))) for number, cells in body if cells != headings]
    positions = _positions(headings, columns)
    _check_headings(path, headings, positions, columns)
    if not body:
        raise UserError(f"The table {path} has headings but no rows.")
    for number, cells in body:
        if any(cells[len(headings) :]):
            raise UserError(f"{path}, row {number}: more cells than headings. Quote cells that hold the separator.")
        if any(_OPEN_QUOTE in cell for cell in cells):
            raise UserError(f"{path}, row {number}: a quote is opened and never closed. Close it, or remove it.")
    if "diagnosis" not in columns:
        positions |= _class_column(headings, positions, [cells for _, cells in body])

    extras = {
        f"original {plain(heading)}" if _squeeze(heading) in map(_squeeze, _HEADINGS) else plain(heading): position
        for position, heading in enumerate(headings)
        if heading and position not in positions.values() and not _IDENTIFYING.fullmatch(_squeeze(heading))
    }
    rows = (
        Row(number, {name: cells[at] for name, at in positions.items()}, {key: cells[at] for key, at in extras.items()})
        for number, cells in body
    )
    return Table(path, frozenset(positions), tuple(rows))


def _squeeze(heading: str) -> str:
    return re.sub(r"[\W_]", "", plain(heading).replace("μ", "u"))


def _positions(headings: Sequence[str], columns: Mapping[str, str]) -> dict[str, int]:
    """Where each of our columns is. A heading that `columns` claims has no other meaning."""
    squeezed = [_squeeze(heading) for heading in headings]
    positions = {name: squeezed.index(_squeeze(its)) for name, its in columns.items() if _squeeze(its) in squeezed}
    for name, others in _HEADINGS.items():
        for heading in () if name in columns else (_squeeze(name), *others):
            if heading in squeezed and squeezed.index(heading) not in positions.values():
                positions[name] = squeezed.index(heading)
                break
    return positions


def _class_column(headings: Sequence[str], positions: Mapping[str, int], body: Grid) -> dict[str, int]:
    """BrEaST keeps the histology under `Diagnosis`, and benign or malignant under `Classification`."""

    def holds_classes(position: int) -> bool:
        found = {plain(cells[position]) for cells in body} - {""}
        return bool(found) and found <= COMMON_DIAGNOSES

    if "diagnosis" not in positions or not holds_classes(positions["diagnosis"]):
        for position, heading in enumerate(headings):
            if _squeeze(heading) in ("classification", "class", "label", "pathology") and holds_classes(position):
                return {"diagnosis": position}
    return {}


def _check_column_names(path: Path, columns: Mapping[str, str]) -> None:
    for name, heading in columns.items():
        if name in ("pixel_size", "pixel_spacing"):
            choices = ", ".join(f"pixel_size_{unit}" for unit in MILLIMETRES_PER)
            raise UserError(f"{path}: the unit of '{heading}' is not stated. In `columns`, call it one of {choices}.")
        if name not in _HEADINGS:
            raise UserError(
                f"`columns` maps our names to the table's headings, and '{name}' is not one of ours. "
                f"{nearest_hint(name, _HEADINGS)}"
            )


def _check_headings(
    path: Path, headings: Sequence[str], positions: Mapping[str, int], columns: Mapping[str, str]
) -> None:
    # Without one known heading this row may be a patient's, so its cells stay out of the messages.
    shown = [heading for heading in headings if heading] if positions else []
    for name, heading in columns.items():
        if name not in positions:
            hint = nearest_hint(heading, shown)
            raise UserError(f"{path} has no heading '{heading}', which `columns` gives for '{name}'. {hint}".strip())
        unit = re.search(r"(?<![a-z])[mcu]m(?![a-z])", plain(heading))
        if unit and name.startswith("pixel_size_") and not name.endswith(unit[0]):
            raise UserError(f"{path}: '{heading}' is in {unit[0]}. In `columns`, call it pixel_size_{unit[0]}.")
    if not positions.keys() & {*PATH_COLUMNS, *ID_COLUMNS}:
        raise UserError(
            f"{path} has no 'image', 'video', 'patient_id' or 'accession' column. "
            """Name yours with `columns`, as in {"image": "Scan file"}."""
        )
    squeezed = [_squeeze(heading) for heading in headings]
    for position in positions.values():
        if squeezed.count(squeezed[position]) > 1:
            raise UserError(f"{path} has two columns headed '{headings[position]}'. Rename or remove one.")


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else unescape_cell(str(cell).strip())


def _splittings(path: Path) -> Iterator[Grid]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t":
            rows = csv.reader(io.StringIO(f"{text}\n{_OPEN_QUOTE}"), delimiter=separator, skipinitialspace=True)
            yield [[_text(cell) for cell in row] for row in rows if row != [_OPEN_QUOTE]]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"Cannot read the table {path}: {error}. Save it as CSV UTF-8 or as xlsx.") from error


def _sheets(path: Path) -> Iterator[Grid]:
    import openpyxl  # a fifth of a second that most runs need not pay

    try:
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
                rows = [[_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
                width = max(map(len, rows), default=0)
                yield [row + [""] * (width - len(row)) for row in rows]
    except (OSError, BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot read the table {path}: {error}. Save it as xlsx or as CSV UTF-8.") from error
