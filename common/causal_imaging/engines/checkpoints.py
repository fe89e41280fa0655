"""Checkpoints from which the same command resumes."""

import logging
import shutil
import time
from pathlib import Path
from typing import Any

from ignite.engine import Events

from causal_imaging.bundle.provenance import FORMAT_VERSION, require_known_format
from causal_imaging.bundle.recipe import Recipe
from causal_imaging.bundle.weights import WEIGHTS, read_state, serialise, store
from causal_imaging.engines.devices import is_main_rank
from causal_imaging.engines.history import History
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.errors import UserError

logger = logging.getLogger(__name__)

# A checkpoint is skipped until training has run this many times as long as the last one took to write.
_TRAINING_PER_SAVING = 20


class Checkpoints:
    """Saves at the end of epochs, keeps the last two, and deletes them once the run's weights are stored.

    Attach it after the other handlers, so that it saves what they recorded and cleans up after them.
    """

    def __init__(self, output_dir: str | Path, recipe: Recipe, history: History) -> None:
        self.output_dir, self.recipe, self.history = Path(output_dir), recipe, history
        self.folder = self.output_dir / "checkpoints"
        self._due = 0.0

    def attach(self, trainer: FastTrainer) -> None:
        self.identity = self.recipe.identity() | {"the data": trainer.batches.dataset.digest}
        if len(trainer.batches) and (saved := self._saved()):
            self._resume(trainer, saved[-1])
        if is_main_rank():
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save)
            trainer.add_event_handler(Events.COMPLETED, self._clean_up)

    def _saved(self) -> list[Path]:
        return sorted(self.folder.glob("epoch-*.pt"))

    def _resume(self, trainer: FastTrainer, path: Path) -> None:
        fallback = "go on from the one before" if len(self._saved()) > 1 else "start again"
        state = read_state(path, f"Delete it and run the same command to {fallback}.")
        require_known_format(state["format_version"], path)
        differing = [
            k for k in {**self.identity, **state["identity"]} if self.identity.get(k) != state["identity"].get(k)
        ]
        if differing:
            raise UserError(
                f"{self.output_dir} holds an unfinished run that differs in {', '.join(differing)}. "
                "Repeat its command to resume it, or choose another --output_dir."
            )
        trainer.network.load_state_dict(state["network"])
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state["optimizer"]})
        trainer.state.epoch, trainer.state.iteration = state["epoch"], state["epoch"] * len(trainer.batches)
        trainer.average.state, trainer.resumed = state["average"], True
        self.history.rows = state["history"]
        logger.info("Resuming after epoch %d.", state["epoch"])

    def _save(self, trainer: FastTrainer) -> None:
        # The last epoch is never saved: a run that is killed while it writes its results repeats that epoch.
        started = time.monotonic()
        if started < self._due or trainer.state.epoch == trainer.state.max_epochs:
            return
        state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "identity": self.identity,
            "epoch": trainer.state.epoch,
            "network": trainer.network.state_dict(),
            "average": trainer.average.state,
            "optimizer": trainer.optimizer.state_dict()["state"],
            "history": self.history.rows,
        }
        store(self.folder / f"epoch-{trainer.state.epoch:06}.pt", serialise(state))
        for old in self._saved()[:-2]:
            old.unlink()
        self._due = time.monotonic() + _TRAINING_PER_SAVING * (time.monotonic() - started)

    def _clean_up(self) -> None:
        if (self.output_dir / WEIGHTS).is_file():
            shutil.rmtree(self.folder, ignore_errors=True)
