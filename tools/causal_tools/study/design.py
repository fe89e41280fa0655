"""Which cases each run trains on, and which it is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causal_imaging.cases.case import TEST, TRAIN, VALIDATION, Case
from causal_imaging.cases.splits import assign_folds, split_for_training
from causal_imaging.errors import UserError
from causal_imaging.metrics.intervals import number_patients
from causal_tools.study.experiment import Experiment
from causal_tools.study.options import number, whole

NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Design:
    """Attributes:
    fold_of: the fold that holds each case out. With one fold, the training cases have NEVER_HELD_OUT.
    seeds: each repeats the training on the same folds.
    """

    cases: Sequence[Case]
    fold_of: Sequence[int]
    folds: int
    seeds: range

    def marked(self, fold: int) -> list[Case]:
        """The fold's cases as `test` rows, which training never reads. It takes its validation cases from the rest."""
        pairs = zip(self.cases, self.fold_of, strict=True)
        return [replace(case, split=TEST if its_fold == fold else TRAIN) for case, its_fold in pairs]

    @property
    def scored(self) -> list[Case]:
        return [case for case, fold in zip(self.cases, self.fold_of, strict=True) if fold != NEVER_HELD_OUT]

    @property
    def scored_folds(self) -> list[int]:
        return [fold for fold in self.fold_of if fold != NEVER_HELD_OUT]

    def identity(self) -> dict[str, object]:
        return {"folds": self.folds, "the held-out cases": "".join(f"{fold} " for fold in self.fold_of)}


def hold_out(cases: Sequence[Case], fraction: float, seed: int) -> list[bool]:
    """Whether each case is among the share held out: whole groups, from every diagnosis alike."""
    unsplit = [replace(case, split=None) for case in cases]
    marked = split_for_training(unsplit, _groups(cases), fraction, seed)
    if not any(held := [case.split == VALIDATION for case in marked]):
        raise UserError(f"The {len(cases)} cases have too few independent groups to hold any out. Give more data.")
    return held


def _groups(cases: Sequence[Case]) -> np.ndarray:
    return number_patients([case.group for case in cases])


def make_design(experiment: Experiment, folds: int, seeds: int = 1, held_out: float = 0.3) -> Design:
    """Grouped, stratified folds. One fold means one split, with the share `held_out` scored."""
    cases, seed = experiment.cases, experiment.seed
    if whole("folds", folds, 1, 100) == 1:
        held = hold_out(cases, number("held_out", held_out, 0.05, 0.9), seed)
        fold_of = [0 if is_held else NEVER_HELD_OUT for is_held in held]
    else:
        fold_of = assign_folds(cases, _groups(cases), folds, seed).tolist()
    design = Design(cases, fold_of, folds, range(seed, seed + whole("seeds", seeds, 1, 100)))
    for fold in range(folds if experiment.cohort.target == "diagnosis" else 0):
        trained = {case.diagnosis for case in design.marked(fold) if case.split == TRAIN}
        for missing in {case.diagnosis for case in cases} - trained:
            raise UserError(f"Fold {fold} would have no '{missing}' case to train on. Merge it with --diagnoses.")
    return design
