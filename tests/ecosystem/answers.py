"""Comparing a route's results with the inference config's, and running Python without the checkout."""

import os
import site
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tests.running import read_rows

REPOSITORY = Path(__file__).parents[2]


def rows_of(folder):
    return read_rows(folder / "predictions.csv")


def mask_of(folder, row, column="mask"):
    """(H, W), or (frames, H, W) for a folder of frames."""
    path = folder / row[column]
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return np.stack([np.asarray(Image.open(file)) > 0 for file in files]).squeeze()


def assert_same_answers(found, expected):
    """The same rows in the same order, and the same masks."""
    rows = rows_of(found)
    assert [row["image"] for row in rows] == [row["image"] for row in rows_of(expected)]
    for row, wanted in zip(rows, rows_of(expected), strict=True):
        assert row.get("diagnosis") == wanted.get("diagnosis")
        assert float(row["confidence"]) == pytest.approx(float(wanted["confidence"]), abs=1e-3)
        assert np.array_equal(mask_of(found, row), mask_of(expected, wanted))


def bare_python(*folders):
    """A command and its environment that see the dependencies and `folders`, but not this checkout.

    `-S` skips the .pth files through which an editable install is found.
    """
    path = os.pathsep.join(map(str, [*folders, *site.getsitepackages()]))
    return [sys.executable, "-S"], os.environ | {"PYTHONPATH": path}
