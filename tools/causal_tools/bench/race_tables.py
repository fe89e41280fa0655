"""The figures of a race, as ratios to ours."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from causal_imaging.metrics.intervals import Estimate
from causal_imaging.metrics.summary import compare_masks, summarise_masks
from causal_tools.bench.peer_data import ScoreRows
from causal_tools.bench.printing import markdown_table


@dataclass(frozen=True)
class Speeds:
    """Of a whole command on one file, and of one call in a process that has already predicted."""

    first_seconds: float
    warm_milliseconds: float


@dataclass(frozen=True)
class Entrant:
    """`seen` counts the pictures that training got through. `inference_seconds` is a command on all test pictures."""

    title: str
    model: Path
    training_seconds: float
    seen: int
    inference_seconds: float
    scores: ScoreRows
    speeds: Speeds | None = None


def _interval(estimate: Estimate | None) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})" if estimate else ""


def accuracy_table(ours: Sequence[Entrant], peers: Sequence[Entrant], groups: Sequence[Hashable]) -> str:
    """`ours` are our runs, shortest first. Each peer is set against the last, and the first to reach its Dice."""
    metrics = {entrant.title: summarise_masks(entrant.scores, groups) for entrant in (*ours, *peers)}

    def row(entrant: Entrant) -> list[str]:
        scores = [_interval(metrics[entrant.title].get(name)) for name in ("dice", "false_alarm_rate")]
        return [entrant.title, f"{entrant.training_seconds:.0f} s", f"{entrant.seen:,}", *scores]

    def against_ours(peer: Entrant) -> list[str]:
        goal = metrics[peer.title]["dice"].value
        reached = next((run for run in ours if metrics[run.title]["dice"].value >= goal), None)
        # A peer that had levelled off may have reached its Dice before its budget ended.
        sooner = f"up to {peer.training_seconds / reached.training_seconds:.1f}×" if reached else "not reached"
        return [_interval(compare_masks(ours[-1].scores, peer.scores, groups)["dice"]), sooner]

    header = [
        "",
        "training",
        "pictures seen",
        "Dice",
        "normals marked",
        "our Dice minus its",
        "we reach its Dice sooner",
    ]
    return markdown_table([header, *([*row(run), "", ""] for run in ours), *(row(p) + against_ours(p) for p in peers)])


def speed_table(ours: Entrant, peers: Sequence[Entrant], files: int) -> str:
    """In brackets, how many times faster we are."""

    def seconds(entrant: Entrant) -> list[float]:
        assert entrant.speeds
        first, every = entrant.speeds.first_seconds, entrant.inference_seconds
        return [first, every, (every - first) / max(1, files - 1), entrant.speeds.warm_milliseconds / 1000]

    def row(entrant: Entrant) -> list[str]:
        first, every, further, warm = own = seconds(entrant)
        further_text = f"{1000 * further:.1f} ms" if further > 0 else "too few files to tell"
        cells = [f"{first:.1f} s", f"{every:.1f} s", further_text, f"{1000 * warm:.1f} ms"]
        ratios = [f" ({t / base:.1f}×)" if min(t, base) > 0 else "" for t, base in zip(own, seconds(ours), strict=True)]
        return [entrant.title, *(cells if entrant is ours else map(str.__add__, cells, ratios))]

    header = ["", "a command on one file", f"on {files} files", "each further file", "one warm prediction"]
    return markdown_table([header, *map(row, (ours, *peers))])
