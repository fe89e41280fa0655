"""Claiming an output folder: one run at a time, and never over inputs or someone else's files."""

from pathlib import Path

from filelock import FileLock, Timeout

from causal_imaging.bundle.weights import WEIGHTS
from causal_imaging.cases.listing import OUTPUT_MARKER
from causal_imaging.engines.devices import is_main_rank
from causal_imaging.errors import UserError

_SHARED_ENTRIES = ("report.html", "metrics.json", "predictions.csv", "masks")
_SIDE_FOLDERS = ("video_masks", "curves", "segmentations", "video_segmentations", "prelabels", "video_prelabels")
_BUNDLE_ENTRIES = ("configs", "models", "docs", "LICENSE")
_ENTRIES = {
    "training": (*_SHARED_ENTRIES, *_BUNDLE_ENTRIES, "split.csv", "curves.csv", "checkpoints", "validation"),
    "predictions": (*_SHARED_ENTRIES, *_SIDE_FOLDERS, "subgroups.csv"),
}


def require_empty(folder: Path) -> None:
    """For a command that fills a whole folder. Hidden files, such as a file manager leaves, do not count."""
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise UserError(f"{folder} is not empty. Choose another --output_dir.")


class OutputFolder:
    """Holds the folder's lock from construction to `release`. The system frees the lock of a killed process.

    Args:
        kind: "training" or "predictions".
    """

    def __init__(self, path: str | Path | None, kind: str, dataset_dir: str | Path | None = None) -> None:
        if path is None:
            raise UserError("Say where to write: --output_dir FOLDER.")
        self.path = Path(path)
        self._lock = FileLock(self.path / f"{OUTPUT_MARKER}.lock", timeout=0, is_singleton=True)
        if not is_main_rank():
            return
        self._protect(kind, dataset_dir)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            (self.path / OUTPUT_MARKER).write_text(kind)
        except Timeout:
            raise UserError(f"Another run is writing to {self.path}. Wait, or choose another --output_dir.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def _protect(self, kind: str, dataset_dir: str | Path | None) -> None:
        folder, marker = self.path.resolve(), self.path / OUTPUT_MARKER
        earlier = marker.read_text() if marker.is_file() else None
        if dataset_dir is not None:
            data = Path(dataset_dir).resolve()
            # Masks written beside the scans would be taken for their truth, and a marked folder is no longer searched.
            is_data = earlier is None and folder.is_relative_to(data) and any(folder.glob("[!.]*"))
            if is_data or data.is_relative_to(folder):
                raise UserError(f"Writing to {self.path} would write among the inputs. Choose a new --output_dir.")
        if kind == "training" and (folder / WEIGHTS).exists():
            raise UserError(f"{self.path} already holds a finished run. Choose another --output_dir, or delete it.")
        if earlier != kind:
            theirs = _ENTRIES.get(earlier or "", ())
            for name in filter(lambda name: (folder / name).exists(), (*_ENTRIES[kind], *theirs)):
                raise UserError(f"{self.path} already has a '{name}' of another origin. Choose another --output_dir.")

    def release(self) -> None:
        self._lock.release(force=True)
