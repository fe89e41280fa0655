"""Outlines stored as text: DDTI's XML and COCO's JSON."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from causal_imaging.errors import UserError
from causal_imaging.io.faults import decoding
from causal_imaging.io.formats import stem
from causal_imaging.io.outlines import Outline, Polygon, Runs, Trace

Drawn = list[tuple[int | None, Outline]]
"""Outlines, each with its category."""

_PARSING = threading.Lock()  # so that the threads of a pool do not each parse one large file


@dataclass(frozen=True)
class Marked:
    """What a file says about one image. `outlines` is None where their text is cut short."""

    name: PurePosixPath
    outlines: Drawn | None
    size: tuple[int, int] | None = None  # (height, width)


@dataclass(frozen=True)
class Annotation:
    by_stem: Mapping[str, Sequence[Marked]]
    categories: Mapping[int, str]  # those that have outlines


def _ddti_polygons(text: str) -> Drawn | None:
    try:
        regions = json.loads(text, strict=False)
    except json.JSONDecodeError:
        return None
    points = [np.array([(point["x"], point["y"]) for point in region["points"]], float) for region in regions]
    return [(None, Trace(polygon)) for polygon in points if len(polygon) > 2]


def _read_ddti(path: Path) -> Annotation:
    marks: dict[str, Drawn | None] = {}
    root = ElementTree.parse(path).getroot()
    for mark in root.findall("mark") if root.tag == "case" else []:
        name = f"{stem(path)}_{mark.findtext('image', '').strip()}"
        if text := mark.findtext("svg", "").strip():
            earlier, outlines = marks.get(name, []), _ddti_polygons(text)
            marks[name] = None if earlier is None or outlines is None else earlier + outlines
    drawn = {name: outlines for name, outlines in marks.items() if outlines != []}
    return Annotation({name: [Marked(PurePosixPath(f"{name}.jpg"), each)] for name, each in drawn.items()}, {})


def _coco_outlines(shape: Any) -> list[Outline]:
    if isinstance(shape, dict):
        return [Runs(shape)]
    return [Polygon(np.array(points, float).reshape(-1, 2)) for points in shape if len(points) >= 6]


def _read_coco(path: Path) -> Annotation:
    content = json.loads(path.read_bytes())
    items = content.get("annotations") if isinstance(content, dict) and "images" in content else None
    if not isinstance(items, list) or not any(isinstance(item, dict) and item.get("segmentation") for item in items):
        return Annotation({}, {})
    outlines: dict[object, Drawn] = defaultdict(list)
    for item in items:
        if item.get("segmentation"):
            shapes = _coco_outlines(item["segmentation"])
            outlines[item["image_id"]] += [(item.get("category_id"), shape) for shape in shapes]
    only_boxed = {item["image_id"] for item in items if not item.get("segmentation")}
    by_stem = defaultdict(list)
    for image in content["images"]:
        if image["id"] not in only_boxed:  # a box says that there is a lesion, and not where its edge is
            name = PurePosixPath(image["file_name"].replace("\\", "/"))
            size = (image["height"], image["width"]) if image.get("height") and image.get("width") else None
            by_stem[stem(Path(name.name))].append(Marked(name, outlines[image["id"]], size))
    used = {item.get("category_id") for item in items}
    names = {category["id"]: str(category["name"]) for category in content.get("categories", [])}
    return Annotation(dict(by_stem), {key: names.get(key, str(key)) for key in used if key is not None})


@lru_cache(maxsize=8)
def _parse(path: Path, version: tuple[int, int]) -> Annotation:
    return _read_ddti(path) if path.suffix.lower() == ".xml" else _read_coco(path)


def read_annotation(path: Path) -> Annotation:
    """Parsed once, until the file changes."""
    with decoding(path), _PARSING:
        status = path.stat()
        return _parse(path, (status.st_mtime_ns, status.st_size))


def marks_for(path: Path, image: Path) -> Marked:
    """The entry for `image`: of those with its stem, the one that agrees with most of its path."""

    def agreement(marked: Marked) -> tuple[int, bool]:
        folders = zip(marked.name.parent.parts[::-1], image.parent.parts[::-1], strict=False)
        shared = next((depth for depth, (a, b) in enumerate([*folders, ("", "/")]) if a != b), 0)
        return shared, marked.name.name == image.name

    found = sorted(read_annotation(path).by_stem.get(stem(image), ()), key=agreement, reverse=True)
    if not found:
        raise UserError(f"{path} has no outline for {image.name}. Leave the image out, or give it another `mask`.")
    if len(found) > 1 and agreement(found[0]) == agreement(found[1]):
        raise UserError(f"{path} lists both {found[0].name} and {found[1].name}: which is {image} is not clear.")
    return found[0]


def outlined_images(annotation: Path) -> set[str]:
    """The file names of the images that a DDTI XML or COCO JSON file outlines; none if it is neither.

    A COCO image with no annotation is outlined: it has no lesion. An image whose polygon text is cut short is not.
    A file that cannot be parsed is refused if it starts like one of the two.
    """
    try:
        entries = read_annotation(annotation).by_stem.values()
    except UserError:
        with decoding(annotation), annotation.open("rb") as file:
            if not re.search(rb'<case>|"file_name"|"segmentation"', file.read(1 << 16)):
                return set()
        raise
    return {marked.name.name for entry in entries for marked in entry if marked.outlines is not None}
