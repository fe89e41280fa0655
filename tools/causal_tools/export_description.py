"""What an exported network's user must do before and after it, read from the bundle's own transforms."""

from typing import Any

from scipy.special import expit

from causal_imaging import __version__
from causal_imaging.networks.contract import Tensors
from causal_imaging.predictor import Predictor
from causal_imaging.transforms.diagnose import Diagnose
from causal_imaging.transforms.resize import ResizeCase
from causal_imaging.transforms.restore import RestoreMasks

_CLIP_STEP = (
    "`video` holds the contrast frames that causal_imaging.transforms.contrast.read_exam chooses and aligns, with the "
    "settings in `reader`. Each is resized like a picture, and keeps its colour."
)


def describe(predictor: Predictor, inputs: Tensors, outputs: Tensors) -> dict[str, Any]:
    parser = predictor.workflow.parser
    before, after = (
        [_step(transform) for transform in getattr(stage, "transforms", [stage])]
        for stage in (predictor.preprocessing, predictor.postprocessing)
    )
    return {
        "name": parser.get("_meta_::name"),
        "version": parser.get("_meta_::version"),
        "causal_imaging_version": __version__,
        "intended_use": "For research, not for diagnosis.",
        "inputs": _shapes(inputs),
        "outputs": _shapes(outputs),
        "flip_averaging": getattr(predictor.inferer, "flip", None),
        "close_up": getattr(predictor.inferer, "close_up", None),
        "structures": list(predictor.reader.labels or ["lesion"]),
        "reader": {name: value for name, value in vars(predictor.reader).items() if isinstance(value, int | str)},
        **{name: value for _, settings in (*before, *after) for name, value in settings.items()},
        "preprocessing": [
            "Read the picture as a viewer shows it: upright, 8-bit RGB.",
            *[_CLIP_STEP] * ("video" in inputs),
            *(text for text, _ in before),
            "Put the channels first and divide by 255, as float32. The network standardises each picture itself.",
        ],
        "postprocessing": [text for text, _ in after],
    }


def _shapes(tensors: Tensors) -> dict[str, list[int | str]]:
    return {name: ["batch", *tensor.shape[1:]] for name, tensor in tensors.items()}


def _step(transform: object) -> tuple[str, dict[str, Any]]:
    """A transform in words, and the settings that those name."""
    if type(transform) is ResizeCase:
        return (
            "If `greyscale`, turn `image` grey (OpenCV's RGB2GRAY) and repeat it in three channels. Stretch it to "
            "`image_size` squared with cv2.resize: INTER_AREA if it has more pixels than that, else INTER_LINEAR.",
            {"image_size": transform.size, "greyscale": bool(transform.greyscale)},
        )
    if type(transform) is RestoreMasks:
        return (
            "Resize each channel of a `*mask_logits` to its picture's size (INTER_LINEAR). A pixel belongs to the "
            "structure with the largest logit, if its sigmoid is above `mask_threshold`. Drop 8-connected parts "
            "smaller than the share `smallest_area` of the picture. Of the rest, drop those whose highest logit rises "
            "above the threshold by less than `weakest_peak` times as much as the surest part's.",
            {
                "mask_threshold": round(float(expit(transform.cut)), 12),
                "smallest_area": transform.smallest_area,
                "weakest_peak": transform.weakest_peak,
            },
        )
    if type(transform) is Diagnose:
        return (
            "`class_probabilities` are calibrated, in the order of `classes`. If those of `malignant` add up to the "
            "output `threshold` or more, name the likeliest malignant class, else the likeliest other one.",
            {"classes": transform.classes, "malignant": [transform.classes[i] for i in transform.malignant]},
        )
    return f"Apply {type(transform).__name__}, as in the bundle's configs/inference.json.", {}
