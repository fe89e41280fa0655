"""Back-door adjustment in training, for any network and loss.

P(Y | X, z) is modelled as the network's logits plus log P(Y | z) − log P(Y). The offset explains what the confounders z
do, so the network gains nothing by reading them off the picture. Prediction leaves the offset out, which gives the odds
at the cohort's own mix of strata, and needs no column.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from ignite.engine import Events
from monai.networks import eval_mode
from numpy.typing import NDArray

from causal_imaging.adjustment.background import background_measures, small, with_decoys
from causal_imaging.adjustment.columns import Confounder, confounder_names
from causal_imaging.adjustment.odds import adjustable_ratios, is_adjustable, log_odds_ratios, one_class_strata
from causal_imaging.adjustment.shortcuts import BACKGROUND, FEWEST_CASES, find_shortcut
from causal_imaging.cases.cohort import Cohort
from causal_imaging.engines.cache import CachedBatches, CaseCache
from causal_imaging.engines.history import History
from causal_imaging.engines.screening import has_lesion
from causal_imaging.engines.trainer import FastTrainer

logger = logging.getLogger(__name__)

DIAGNOSIS, PRESENCE, PLACE = "the diagnosis", "whether there is a lesion", "where the lesion lies"

_PLACES = 4  # a side of the grid on which a stratum's usual place for a lesion is known
_MOST_REPEATS = 5
_LISTED_STRATA = 6

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Answer:
    """Something that the network is to say of each training sample.

    Attributes:
        structure: for PRESENCE, which. None for DIAGNOSIS.
        classes: each sample's, or a negative number where it has none.
    """

    name: str
    structure: int | None
    classes: NDArray[np.intp]
    class_count: int

    @property
    def counts(self) -> Values:
        return (self.classes[:, None] == np.arange(self.class_count)).astype(float)


class Adjustment:
    """A trainer's handler. Before the first step it gives each training sample its offsets and its weight.

    Args:
        confounders: columns of the table. None means `site`, where there are several.
        find_confounders: also adjust for whatever in the background of `ultrasound` pictures gives the answer away.
    """

    def __init__(
        self,
        cohort: Cohort,
        history: History,
        confounders: str | Sequence[str] | None = None,
        find_confounders: bool = True,
        ultrasound: bool = True,
    ) -> None:
        self.cohort, self.history, self.searches = cohort, history, find_confounders and ultrasound
        self.columns = confounder_names(confounders, cohort.cases) if cohort.cases else []

    def attach(self, trainer: FastTrainer) -> None:
        if self.columns or self.searches:
            trainer.add_event_handler(Events.STARTED, self.prepare)

    def named(self, cache: CaseCache) -> list[Confounder]:
        return [Confounder.of_column(column, cache.cases) for column in self.columns]

    def prepare(self, trainer: FastTrainer) -> None:
        cache = trainer.batches.dataset
        answers, outputs = answers_of(trainer)
        named = self.named(cache)
        found = self._search(cache, answers) if self.searches else [[]] * len(answers)
        usable = [self._usable(answer, named + more) for answer, more in zip(answers, found, strict=True)]
        adjusted = [(answer, confounders) for answer, confounders in zip(answers, usable, strict=True) if confounders]
        # A column that could be adjusted in no answer is left alone, so that no record claims it for its place alone.
        kept = {each.name for confounders in usable for each in confounders}
        varied = [each for each in named if each.name in kept or (not answers and len(set(each.strata)) > 1)]
        placed = varied if "mask_logits" in outputs and "mask" in cache[0] else []
        self._record(adjusted, placed)
        if not (adjusted or placed):
            return

        # Augmentation makes lesions come and go, which thins the offsets for presence although the scans that it
        # leaves alone are as confounded as ever. So those that go against their stratum are also drawn more often.
        surprise = np.zeros(len(cache))
        for answer, confounders in adjusted:
            if answer.structure is not None:
                surprise -= (adjustable_ratios(confounders, answer.classes, answer.counts) * answer.counts).sum(1)
        weights = np.exp(surprise / 2).clip(max=_MOST_REPEATS)
        trainer.batches.weights = torch.from_numpy(weights := weights / weights.mean())
        is_shown = placed or any(answer.structure is not None for answer, _ in adjusted)
        present, places = _as_shown(trainer) if is_shown else (np.empty(0), None)
        offsets: dict[str, Values] = {}
        for answer, confounders in adjusted:
            if (structure := answer.structure) is None:
                offsets["class"] = adjustable_ratios(confounders, answer.classes, answer.counts * weights[:, None])
            else:
                ratios = adjustable_ratios(confounders, answer.classes, _both(present[:, structure], weights))
                offsets.setdefault("presence", np.zeros_like(present))[:, structure] = ratios[:, 1] - ratios[:, 0]
        if placed and places is not None:
            # With a presence head or a diagnosis, pixels are taught on lesions alone. Without, they say whether too.
            is_taught = places.any((2, 3)) | outputs.isdisjoint({"presence_logits", "class_logits"})
            design = np.hstack([each.design for each in placed])
            offsets["mask"] = _place_offsets(design, places, weights[:, None] * is_taught)
        cache.added |= {f"{name}_offset": cache.place(torch.from_numpy(x).float()) for name, x in offsets.items()}

    def _search(self, cache: CaseCache, answers: Sequence[Answer]) -> list[list[Confounder]]:
        """For each answer, what in the background gives it away."""
        if not answers or "image" not in cache[0] or "mask" not in cache[0] or len(cache) < 2 * FEWEST_CASES:
            return [[] for _ in answers]
        measures, is_hidden = _backgrounds(cache)
        # Known patients come first, since a strong overlay can make all pictures that have it pass for near-duplicates.
        copies = dict(zip((case.name for case in self.cohort.cases), self.cohort.groups.tolist(), strict=True))
        groups, found = [case.group or (copies.get(case.name, case.name),) for case in cache.cases], []
        for answer in answers:
            known = is_hidden & (answer.classes >= 0)
            classes = range(answer.class_count == 2, answer.class_count)
            searched = (find_shortcut(measures, np.where(known, answer.classes == c, np.nan), groups) for c in classes)
            shortcuts = list(filter(None, searched))
            found.append([each.confounder for each in shortcuts if each.confounder])
            if shortcuts:
                best = max((each.auroc for each in shortcuts), key=lambda score: score.low)
                self.history.results[f"The background alone predicts {answer.name}"] = (
                    f"AUROC {best.value:.2f} ({best.low:.2f} to {best.high:.2f}), "
                    f"{'which is a shortcut' if found[-1] else 'which is not clearly a shortcut'}"
                )
        return found

    def _usable(self, answer: Answer, confounders: Sequence[Confounder]) -> list[Confounder]:
        """The log names what cannot be adjusted. The record only counts it, since a stratum may be a person."""
        for each in confounders:
            pure, listed = one_class_strata(each, answer.classes), ""
            if pure:
                names = ", ".join(f"'{stratum}'" for stratum in pure[:_LISTED_STRATA])
                listed = f" ({names}{', …' * (len(pure) > _LISTED_STRATA)})"
            why = f"in {len(pure)} of its strata the training cases all have the same answer" * bool(pure)
            if not is_adjustable(each, answer.classes):
                extent, why = "at all", why or "the training cases do not differ in it"
            elif pure:
                extent = "everywhere"
            else:
                continue
            self.history.results[f"Not adjusted {extent} in {answer.name}: {each.name}"] = why
            logger.warning("Cannot adjust %s for %s %s: %s%s.", answer.name, each.name, extent, why, listed)
        return [each for each in confounders if is_adjustable(each, answer.classes)]

    def _record(self, adjusted: Sequence[tuple[Answer, list[Confounder]]], placed: Sequence[Confounder]) -> None:
        for name, confounders in [*((answer.name, each) for answer, each in adjusted), (PLACE, placed)]:
            if confounders:
                listed = ", ".join(dict.fromkeys(each.name for each in confounders))
                self.history.results[f"Adjusted in {name}"] = listed
                logger.info("Adjusting %s for %s.", name, listed)
        used = {each.name for _, confounders in adjusted for each in confounders} | {each.name for each in placed}
        self.history.outcomes["adjusted_for_background"] = BACKGROUND in used
        self.history.adjusted_for = [name for name in self.columns if name in used]


def answers_of(trainer: FastTrainer) -> tuple[list[Answer], set[str]]:
    """Those of the network's answers in which the training samples differ, and the names of all its outputs."""
    batches = CachedBatches(trainer.batches.dataset, trainer.batches.batch_size)
    with eval_mode(trainer.network):
        outputs = trainer.inferer(next(iter(CachedBatches(batches.dataset, 2))), trainer.network)
    is_labelled = not batches.dataset[0].keys().isdisjoint({"class_index", "mask"})
    if not is_labelled or outputs.keys().isdisjoint({"class_logits", "presence_logits"}):
        return [], set(outputs)
    labels = [(batch.get("class_index"), has_lesion(batch)) for batch in batches]
    answers = []
    if "class_logits" in outputs:
        classes = torch.cat([index for index, _ in labels if index is not None]).cpu().numpy()
        answers.append(Answer(DIAGNOSIS, None, classes, outputs["class_logits"].shape[1]))
    if "presence_logits" in outputs:
        present = torch.cat([each for _, each in labels]).long().cpu().numpy().T
        names = (
            [PRESENCE] if len(present) == 1 else [f"whether structure {n + 1} is there" for n in range(len(present))]
        )
        answers += [Answer(name, number, present[number], 2) for number, name in enumerate(names)]
    return [each for each in answers if each.counts.any(0).sum() > 1], set(outputs)


def _backgrounds(cache: CaseCache) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Each sample's measures, and whether its lesion is known to be hidden in them."""
    masks, is_hidden = [], []
    for batch in CachedBatches(cache, 32):
        masks += [small(mask) > 0 for mask in batch["mask"].amax(1).cpu().numpy()]
        is_hidden.append((batch["mask"].amax((1, 2, 3)) > 0) | ~has_lesion(batch).any(1))
    pictures = (grey for batch in CachedBatches(cache, 32) for grey in batch["image"].mean(1).cpu().numpy())
    pairs = zip(pictures, with_decoys(masks), strict=True)
    measures = [background_measures(grey, mask.astype(np.float32)) for grey, mask in pairs]
    return np.stack(measures), torch.cat(is_hidden).cpu().numpy()


def _as_shown(trainer: FastTrainer) -> tuple[Values, Values | None]:
    """Whether and where each sample has a lesion once it is augmented, which transplants, crops and moves them."""
    cache, size = trainer.batches.dataset, trainer.batches.per_rank
    torch.manual_seed(trainer.seed)
    present, places = [], []
    order = torch.randperm(len(cache))
    # Whole batches, as a captured augmentation needs.
    for indices in order[torch.arange(size * math.ceil(len(order) / size)) % len(order)].split(size):
        batch = trainer.augmented(cache.batch(cache.place(indices), trainer.batches.one_channel))
        present.append(has_lesion(batch))
        places += [F.adaptive_avg_pool2d(batch["mask"], _PLACES)] if "mask" in batch else []

    def in_order(parts: list[torch.Tensor]) -> Values:
        return torch.cat(parts).cpu()[order.argsort()].double().numpy()

    return in_order(present), in_order(places) if places else None


def _both(chance: Values, weights: Values) -> Values:
    return np.stack([1 - chance, chance], axis=1) * weights[:, None]


def _place_offsets(design: Values, places: Values, weights: Values) -> Values:
    """(samples, structures, rows, columns): the log odds ratio of a lesion in each place."""
    offsets = np.zeros_like(places)
    for structure, row, column in np.ndindex(places.shape[1:]):
        ratios = log_odds_ratios(design, _both(places[:, structure, row, column], weights[:, structure]))
        offsets[:, structure, row, column] = ratios[:, 1] - ratios[:, 0]
    return offsets
