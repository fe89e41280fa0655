"""Choosing cases for a job, and dividing them so that no patient or picture is on both sides."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from causal_imaging.cases.case import TEST, TRAIN, VALIDATION, Case
from causal_imaging.cases.duplicates import Signatures, near_duplicates
from causal_imaging.cases.naming import SPLIT_WORDS, plain
from causal_imaging.errors import UserError, nearest_hint

Numbers = NDArray[np.int64]

_ALL = "all"


def select(
    cases: Sequence[Case], split: str | None, purpose: Literal["training", "evaluating", "inference"]
) -> list[Case]:
    """The cases that the `split` setting asks for: a split's name, `all`, or None for the purpose's default.

    Training never gets test cases. By default, evaluating takes the test cases where there are some.
    """
    present = sorted({case.split for case in cases if case.split})
    if split is None:
        wanted = TEST if purpose == "evaluating" and TEST in present else _ALL
    elif (word := plain(str(split))) == _ALL or word in SPLIT_WORDS:
        wanted = SPLIT_WORDS.get(word, _ALL)
    else:
        hint = nearest_hint(word, [TRAIN, VALIDATION, TEST, _ALL])
        raise UserError(f"`split` is '{split}', but must be train, validation, test or all. {hint}")
    if purpose == "training" and wanted == TEST:
        raise UserError("Training never reads test cases. Leave `split` out, or set it to train.")
    chosen = [case for case in cases if wanted in (_ALL, case.split) and (purpose != "training" or case.split != TEST)]
    if chosen:
        return chosen
    if wanted == _ALL and present:
        raise UserError(
            "Every case is in the test split, which training never reads. Give other data in `dataset_dir`."
        )
    found = f"the splits are {', '.join(present)}" if present else "the data has no split"
    raise UserError(f"No case is in the split '{wanted}': {found}. Change `split`, or leave it out.")


def linked_groups(count: int, links: Sequence[tuple[int, int]]) -> Numbers:
    """A number for each of `count` items, the same for items joined by a chain of `links`."""
    ends = np.array(links, dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), dtype=bool), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def patient_links(cases: Sequence[Case]) -> list[tuple[int, int]]:
    """Each case that has a patient, linked to that patient's first case."""
    first: dict[str, int] = {}
    return [(first.setdefault(plain(case.group), index), index) for index, case in enumerate(cases) if case.group]


def leak_groups(cases: Sequence[Case], signatures: Signatures) -> Numbers:
    """A number per case, shared by cases that must stay together: one patient's, and near-duplicate pictures."""
    return linked_groups(len(cases), patient_links(cases) + near_duplicates(signatures))


def split_for_training(cases: Sequence[Case], groups: Numbers, validation_fraction: float, seed: int) -> list[Case]:
    """The cases, in order, each marked TRAIN or VALIDATION.

    Validation cases that were given stay as they are. Otherwise whole groups are held out, in each diagnosis as near
    to `validation_fraction` as they allow. Every diagnosis stays in training, and is validated if it has two groups.
    """
    if not 0 <= validation_fraction < 1:
        raise UserError(f"`validation_fraction` is {validation_fraction}, but must be at least 0 and less than 1.")
    if any(case.split == TEST for case in cases):
        raise ValueError("Test cases must be left out, with `select`, before a training split is made.")
    held_out = np.array([case.split == VALIDATION for case in cases])
    if held_out.all():  # they were asked for by name, to be trained on
        held_out[:] = False
    if not held_out.any() and validation_fraction > 0:
        group_of, counts = _class_counts(cases, groups)
        held_out = _hold_out(counts, validation_fraction, np.random.default_rng(seed))[group_of]
    return [replace(case, split=VALIDATION if out else TRAIN) for case, out in zip(cases, held_out, strict=True)]


def assign_folds(cases: Sequence[Case], groups: Numbers, folds: int, seed: int) -> Numbers:
    """A fold from 0 to `folds` - 1 per case. Groups stay whole, and each diagnosis is spread evenly."""
    group_of, counts = _class_counts(cases, groups)
    if not 2 <= folds <= len(counts):
        raise UserError(
            f"`folds` is {folds}, but must be at least 2 and at most the {len(counts)} independent groups of cases."
        )
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    shares = counts / counts.sum(axis=0)
    filled = np.zeros((folds, counts.shape[1]), dtype=np.int64)
    fold_of = np.zeros(len(counts), dtype=np.int64)
    # Large groups go first, so that the small ones can even things out. Ties go to the smallest fold.
    for group in shuffled[np.argsort(-counts.sum(axis=1)[shuffled], kind="stable")]:
        fold_of[group] = np.lexsort((filled.sum(axis=1), filled @ shares[group]))[0]
        filled[fold_of[group]] += counts[group]
    return fold_of[group_of]


def _class_counts(cases: Sequence[Case], groups: Numbers) -> tuple[Numbers, Numbers]:
    """Each case's group, numbered from 0, and the number of cases per (group, diagnosis)."""
    distinct_groups, group_of = np.unique(groups, return_inverse=True)
    classes, class_of = np.unique([case.diagnosis or "" for case in cases], return_inverse=True)
    counts = np.zeros((len(distinct_groups), len(classes)), dtype=np.int64)
    np.add.at(counts, (group_of, class_of), 1)
    return group_of, counts


def _hold_out(counts: Numbers, fraction: float, random: np.random.Generator) -> NDArray[np.bool_]:
    totals = counts.sum(axis=0)
    missing = totals * fraction
    held = np.zeros_like(totals)
    chosen = np.zeros(len(counts), dtype=bool)

    def take(group: int) -> bool:
        if chosen[group] or (held + counts[group] == totals).any():  # a class would leave training altogether
            return False
        chosen[group] = True
        held[:] += counts[group]
        missing[:] -= counts[group]
        return True

    shuffled = random.permutation(len(counts))
    for group in shuffled:
        if counts[group] @ (2 * missing - counts[group]) > 0:  # the squared distance to the target shrinks
            take(group)
    smallest_first = shuffled[np.argsort(counts.sum(axis=1)[shuffled], kind="stable")]
    for diagnosis in range(len(totals)):
        if not held[diagnosis]:
            any(take(group) for group in smallest_first[counts[smallest_first, diagnosis] > 0])
    return chosen
