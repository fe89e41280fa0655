"""Running the bundles from tests: in this process where that is enough, since importing MONAI takes seconds."""

import csv
import json
import subprocess
import sys
from pathlib import Path

BUNDLES = Path(__file__).parents[1] / "bundles"

# A tiny network from scratch: quick, and needs no download.
TINY = {
    "encoder": "test_convnext",
    "pretrained": False,
    "image_size": 64,
    "batch_size": 8,
    "epochs": 2,
    "report_cases": 2,
    "device": "cpu",
}


def run(bundle, config, output_dir, **settings):
    from causal_imaging.bundle.commands import run_config

    run_config(bundle, config, output_dir=output_dir, **({"report_cases": 2, "device": "cpu"} | settings))
    return output_dir


def train(bundle, output_dir, **settings):
    return run(bundle, "train", output_dir, **(TINY | settings))


def monai_command(config_file, *words, **settings):
    flags = [text for name, value in settings.items() for text in (f"--{name}", str(value))]
    return [sys.executable, "-m", "monai.bundle", "run", *words, "--config_file", str(config_file), *flags]


def finish(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())
