"""Prediction beside stock MONAI, both with one bundle's trained weights."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from causal_imaging import load
from causal_imaging.bundle.catalogue import bundle_folder
from causal_imaging.engines.weights import WEIGHTS
from causal_imaging.errors import UserError
from causal_imaging.io.files.cache_folder import cache_folder
from causal_imaging.metrics.summary import summarise_masks
from causal_tools.bench.peer_data import DATA_SETTINGS, PeerData, write_test_data
from causal_tools.bench.peers import PEER_COMMAND, PEERS
from causal_tools.bench.printing import hardware_line, markdown_table
from causal_tools.bench.serving import label_milliseconds
from causal_tools.bench.stopwatch import BUNDLE_RUN, run_python, warm_milliseconds
from causal_tools.bench.timing import gpu_name

_VARIANTS: dict[str, dict[str, Any]] = {
    "ours": {},
    "ours, on PyTorch": {"onnx_runtime": False},
    "ours, one look": {"close_up": False, "flip": False},
}


@dataclass(frozen=True)
class Timings:
    """`commands` has the seconds of a whole command, by its number of files: one, all, and all twice over."""

    dice: float
    commands: dict[int, float]
    warm_seconds: float

    @property
    def figures(self) -> list[float]:
        """A further file is one of the second round, by when the start-up and the report's pictures are paid for."""
        (_, first), (count, every), (_, twice) = sorted(self.commands.items())
        return [first, every, (twice - every) / count, self.warm_seconds]


def timings_table(timings: dict[str, Timings], stock: Timings) -> str:
    def row(title: str, own: Timings) -> list[str]:
        cells = [
            f"{scale * seconds:.1f} {unit} ({base / seconds:.2f}×)" if min(base, seconds) > 0 else "too few files"
            for seconds, base, (scale, unit) in zip(own.figures, stock.figures, units, strict=True)
        ]
        return [title, f"{own.dice:.3f}", *cells]

    units = [(1, "s"), (1, "s"), (1000, "ms"), (1000, "ms")]
    header = [
        "",
        "Dice",
        "a command on one file",
        f"on {sorted(stock.commands)[1]}",
        "each further file",
        "one warm call",
    ]
    return markdown_table([header, *(row(*entry) for entry in (timings | {PEERS["stock"].title: stock}).items())])


def compare_inference(bundle: str, test_cases: int | None, label: bool, settings: dict[str, Any]) -> None:
    folder, data_settings = bundle_folder(bundle), {name: settings.pop(name, None) for name in DATA_SETTINGS}
    for name in settings.keys() - {"device"}:
        raise UserError(f"Stock MONAI would not get --{name}. Give a bundle that was trained so in --bundle.")
    predictor = load(folder, **settings)
    if predictor.workflow.parser.get("labels") or predictor.workflow.parser.get("classes"):
        raise UserError("The peers are compared with a bundle that outlines one structure, such as mambo_net.")
    device, config = str(predictor.device), folder / "configs/inference.json"
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_folder()) as name:
        data = write_test_data(scratch := Path(name), data_settings, test_cases, predictor.workflow.parser["greyscale"])
        if len(files := sorted((pictures := data.test / "images").iterdir())) < 2:
            raise UserError("Timing a further file takes at least two `test` cases.")

        def ours(variant: dict[str, Any], scans: Path, out: Path) -> tuple[float, Path]:
            finished = run_python(*BUNDLE_RUN, config, dataset_dir=scans, output_dir=out, **settings | variant)
            return finished.seconds, out / "masks"

        def stock(scans: Path, out: Path) -> tuple[float, Path]:
            return run_python(*PEER_COMMAND, "predict", "stock", scratch, scans, out, device).seconds, out

        timings = {
            title: _timed(data, partial(ours, each), warm_milliseconds(load(folder, **settings | each), files))
            for title, each in _VARIANTS.items()
        }
        shutil.copy(config, scratch / "config.json")
        shutil.copy(folder / WEIGHTS, scratch / "weights.pt")
        warm = float(run_python(*PEER_COMMAND, "warm", "stock", scratch, pictures, device).last_line)
        parts = [
            f"{hardware_line(gpu_name(predictor.device))} In brackets, how many times as fast as stock MONAI.",
            timings_table(timings, _timed(data, stock, warm)),
        ]
        if label:
            served = label_milliseconds(folder, pictures, scratch / "label", device)
            parts.append(
                f"Ours through MONAI Label takes {served:.1f} ms ({warm / served:.2f}× stock's call in Python)."
            )
    print("", *parts, sep="\n\n")


def _timed(data: PeerData, command: Callable[[Path, Path], tuple[float, Path]], warm_ms: float) -> Timings:
    """`command` takes a folder of pictures and one to write to, and returns its seconds and where its masks are."""
    files, seconds, masks = sorted((data.test / "images").iterdir()), {}, {}
    with TemporaryDirectory(dir=data.test.parent) as folder:
        for count in (1, len(files), 2 * len(files)):
            (scans := Path(folder, f"scans{count}")).mkdir()
            for number in range(count):
                file = files[number % len(files)]
                shutil.copy(file, scans / ("again_" * (number >= len(files)) + file.name))
            seconds[count], masks[count] = command(scans, Path(folder, f"out{count}"))
        dice = summarise_masks(data.score(masks[len(files)]), data.groups)["dice"].value
    return Timings(dice, seconds, warm_ms / 1000)
