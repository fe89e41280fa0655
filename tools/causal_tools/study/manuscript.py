"""A study's report, and its parts as files to lift: tables as CSV and LaTeX, figures as SVG, the methods as text."""

import logging
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from causal_imaging import __version__
from causal_imaging.io.atomic import write_text
from causal_imaging.io.spreadsheet import write_csv
from causal_imaging.reports.page import data_uri

logger = logging.getLogger(__name__)

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # at a row's start they would be arguments of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
}


@dataclass(frozen=True)
class Table:
    """Rows of text by heading. `name` names the files."""

    name: str
    caption: str
    rows: Sequence[dict[str, str]]

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row))

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(map(escape_latex, cells)) + r" \\"

        lines = [
            r"% Needs \usepackage{booktabs,adjustbox}.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape_latex(self.caption)}}}",
            rf"\label{{tab:{_file_name(self.name)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{'l' * len(self.headings)}}}",
            r"\toprule",
            line(self.headings),
            r"\midrule",
            *(line([row.get(heading, "") for heading in self.headings]) for row in self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    svg: str

    @property
    def uri(self) -> str:
        return data_uri(self.svg.encode(), "image/svg+xml")


@dataclass(frozen=True)
class Section:
    heading: str
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    findings: Sequence[str] = ()


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def _file_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def write_manuscript(
    folder: Path, title: str, sections: Sequence[Section], methods: str, warnings: Sequence[str] = ()
) -> None:
    for stale in ("tables", "figures"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    for section in sections:
        for table in section.tables:
            write_csv(folder / "tables" / f"{_file_name(table.name)}.csv", table.rows)
            write_text(folder / "tables" / f"{_file_name(table.name)}.tex", table.latex())
        for figure in section.figures:
            write_text(folder / "figures" / f"{_file_name(figure.name)}.svg", figure.svg)
    write_text(folder / "methods.txt", methods + "\n")
    write_text(folder / "methods.tex", escape_latex(methods) + "\n")
    loader = ChoiceLoader([PackageLoader(package) for package in ("causal_tools.study", "causal_imaging.reports")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters["file_name"] = _file_name
    page = templates.get_template("manuscript.html").render(
        title=title, version=__version__, sections=sections, methods=methods, warnings=warnings
    )
    write_text(folder / "report.html", page)
    for warning in warnings:
        logger.warning("%s", warning)
    for finding in (finding for section in sections for finding in section.findings):
        logger.info("%s", finding)
    logger.info("Wrote report.html, tables/, figures/ and methods.txt to %s.", folder)
