"""Saying so when weights are scored on pictures that they have met."""

from collections.abc import Sequence

from causal_imaging.bundle.provenance import Provenance
from causal_imaging.cases.case import TRAIN, VALIDATION
from causal_imaging.metrics.intervals import estimate
from causal_imaging.metrics.weighted import mean
from causal_imaging.results.scoring import Evaluation

_SEEN = {TRAIN: ("seen_in_training", "trained on"), VALIDATION: ("seen_in_validation", "validated or calibrated on")}


def flag_seen_cases(
    evaluation: Evaluation,
    fingerprints: Sequence[bytes],
    provenance: Provenance | None,
    splits: Sequence[str] = (TRAIN, VALIDATION),
) -> list[str]:
    """Add a metric and a column for each of the weights' `splits`, and return the warnings that are due."""
    warnings = []
    if not (provenance and provenance.is_complete):
        warnings.append("These weights have no full record of their training cases, so an overlap cannot be ruled out.")
    for split in splits if provenance and fingerprints else ():
        assert provenance
        (column, verb), seen = _SEEN[split], provenance.has_seen(fingerprints, split)
        evaluation.metrics |= estimate({column: mean(seen.astype(float))}, evaluation.groups)
        for result, is_seen in zip(evaluation.results, seen, strict=True):
            result.row[column] = int(is_seen)
        if seen.any():
            warnings.append(
                f"The weights were {verb} {seen.sum()} of these {len(seen)} cases, or on close copies of them. "
                f"The scores are too optimistic; `{column}` in predictions.csv marks the cases."
            )
    return warnings
