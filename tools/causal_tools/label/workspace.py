"""The output folder: everything that the server writes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from causal_imaging.cases.listing import OUTPUT_MARKER
from causal_imaging.errors import UserError
from causal_imaging.io.atomic import write_text

_KIND = "labelling"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def labels(self) -> Path:
        return self.folder / "labels"

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    @property
    def app(self) -> Path:
        """What MONAI Label calls the app's directory: its entry point, its log and what the server remembers."""
        return self.folder / "app"

    @property
    def scratch(self) -> Path:
        """Uploads, results and viewing copies. It is emptied at each start."""
        return self.folder / "scratch"

    def claim(self, dataset_dir: str) -> FileLock:
        """Make the folder this server's, until the returned lock is released."""
        marker, origin = self.folder / OUTPUT_MARKER, self.folder / "dataset_dir.txt"
        lock = FileLock(self.folder / f"{OUTPUT_MARKER}.lock", timeout=0)
        try:
            is_ours = marker.is_file() and marker.read_text() == _KIND
            if not is_ours and self.folder.exists() and any(self.folder.iterdir()):
                raise UserError(f"{self.folder} holds files of another origin. Choose another --output_dir.")
            write_text(marker, _KIND)
            # Labels are filed by the scans' names, which another data set may well share.
            if (
                self.labels.exists()
                and origin.exists()
                and (earlier := origin.read_text("utf-8").strip()) != dataset_dir
            ):
                raise UserError(
                    f"{self.folder} holds the labels of {earlier}. Choose another --output_dir or, if those scans "
                    f"were only moved, delete {origin}."
                )
            lock.acquire()
            write_text(origin, f"{dataset_dir}\n")
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (self.scratch, self.app / "logs"):
                folder.mkdir(parents=True, exist_ok=True)
        except Timeout:
            raise UserError(
                f"Another server is using {self.folder}. Stop it, or choose another --output_dir."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        return lock
