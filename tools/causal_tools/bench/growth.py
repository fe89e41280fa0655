"""How time and memory grow with the job. Each figure is a whole command in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from causal_imaging.bundle.catalogue import bundle_folder
from causal_imaging.cases.phantom import write_phantom
from causal_imaging.errors import UserError
from causal_imaging.io.cache_folder import cache_folder
from causal_tools.bench.long_clip import FRAMES, write_long_clip
from causal_tools.bench.printing import print_table

# A tiny network, so that the figures are those of the pipeline around it. The cache holds 4,096 cases of this size.
_TRAINING = {"encoder": "test_convnext", "pretrained": False, "epochs": 1, "image_size": 256, "cache_gb": 1}
_READER = (
    "import sys, pathlib, pydicom; from causal_imaging.io.reader import open_scan; "
    "from causal_imaging.transforms.contrast import read_exam; "
    "[read_exam(open_scan(pathlib.Path(clip)), frames=7) for clip in sys.argv[1:]]"
)


def _measure(*arguments: object, **settings: object) -> list[str]:
    """The seconds and the peak resident megabytes of a Python process."""
    command = [sys.executable, *map(str, arguments), *(f"--{name}={value}" for name, value in settings.items())]
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise UserError(f"A command of the benchmark failed: {''.join(log.read().splitlines()[-1:])}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return [f"{time.perf_counter() - started:.1f}", f"{usage.ru_maxrss * bytes_per_unit / 1e6:.0f}"]


def measure_growth(bundle: str, small: int, large: int, settings: dict[str, Any]) -> None:
    monai, train = ("-m", "monai.bundle", "run", "--config_file"), bundle_folder(bundle) / "configs/train.json"
    rows: list[list[object]] = [["import monai", "", *_measure("-c", "import monai")]]
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        for count in (small, large):
            data, run, masks, audit = (Path(scratch, f"{name}{count}") for name in ("data", "run", "masks", "audit"))
            write_phantom(data, count, size=256, test_fraction=0)
            inference = Path(scratch, f"run{small}", "configs/inference.json")
            rows += [
                ["check", count, *_measure("-m", "causal_tools", "check", dataset_dir=data, output_dir=audit)],
                ["training", count, *_measure(*monai, train, dataset_dir=data, output_dir=run, **_TRAINING | settings)],
                ["inference", count, *_measure(*monai, inference, dataset_dir=data, output_dir=masks)],
            ]
        clip = Path(scratch, "clip.dcm")
        _measure("-m", write_long_clip.__module__, clip)  # here, it would raise the peak that children start from
        rows.sort(key=lambda row: str(row[0]))
        rows.append(["the clip reader's start-up", "", *_measure("-c", _READER)])
        rows.append(["7 aligned frames of a DICOM", f"{FRAMES} frames", *_measure("-c", _READER, clip)])
    print_table([["work", "cases", "seconds", "peak MB"], *rows])
