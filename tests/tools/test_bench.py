"""The benchmarks run and their tables add up. No test asserts a speed."""

import pytest
from tests.running import TINY

from causal_tools.bench import bench


def table(text):
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines() if line.startswith("|")]
    return {name: values for name, *values in rows[2:]}


def test_the_training_ratio_is_ours_over_stock(capsys):
    bench["training"](pictures=8, rounds=1, **TINY)
    ours, stock, ratio = (float(values[0]) for values in table(capsys.readouterr().out).values())
    assert ratio == pytest.approx(ours / stock, abs=0.01)


def test_the_cost_is_measured_on_both_modalities(capsys):
    bench["cost"](rounds=1, **TINY)
    printed = capsys.readouterr().out
    assert "image 3×64×64, video 7×3×64×64" in printed
    assert "training step of 8" in table(printed)
