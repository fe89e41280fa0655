"""Everything that a config names.

Users' trained bundles store these names and their arguments, so both stay valid however the modules behind them move.
"""

from causal_imaging.bundle.output_folder import OutputFolder
from causal_imaging.bundle.recipe import Recipe
from causal_imaging.bundle.run_writer import RunWriter
from causal_imaging.bundle.settings import check_settings
from causal_imaging.bundle.tracking import MlflowRecorder
from causal_imaging.bundle.weights import bundle_weights, trained_network
from causal_imaging.bundle.workflow import find_root
from causal_imaging.cases.cohort import Cohort
from causal_imaging.engines.cache import CachedBatches, CaseCache, ShuffledBatches
from causal_imaging.engines.checkpoints import Checkpoints
from causal_imaging.engines.devices import default_device, place_network
from causal_imaging.engines.evaluator import CaseEvaluator, CaseStream, SampleBatches, cached_accuracy, cached_dice
from causal_imaging.engines.history import History, Progress
from causal_imaging.engines.inferer import CaseInferer
from causal_imaging.engines.optimisation import CosineSchedule, parameter_groups
from causal_imaging.engines.samples import FrameReader
from causal_imaging.engines.trainer import FastTrainer
from causal_imaging.reports.cards import Cards
from causal_imaging.results.collector import ResultCollector
from causal_imaging.results.mask_formats import mask_formats
from causal_imaging.results.publisher import ResultPublisher
from causal_imaging.transforms.acoustics import RandomAcoustics
from causal_imaging.transforms.augment import Augmentation, RandomAffine, RandomCalipers, RandomScanner
from causal_imaging.transforms.borrowing import BorrowedMarks, BorrowedScanner
from causal_imaging.transforms.diagnose import Diagnose
from causal_imaging.transforms.resize import ResizeCase
from causal_imaging.transforms.restore import RestoreMasks
from causal_imaging.transforms.transplant import RandomTransplant

__all__ = [
    "Augmentation",
    "BorrowedMarks",
    "BorrowedScanner",
    "CachedBatches",
    "Cards",
    "CaseCache",
    "CaseEvaluator",
    "CaseInferer",
    "CaseStream",
    "Checkpoints",
    "Cohort",
    "CosineSchedule",
    "Diagnose",
    "FastTrainer",
    "FrameReader",
    "History",
    "MlflowRecorder",
    "OutputFolder",
    "Progress",
    "RandomAcoustics",
    "RandomAffine",
    "RandomCalipers",
    "RandomScanner",
    "RandomTransplant",
    "Recipe",
    "ResizeCase",
    "RestoreMasks",
    "ResultCollector",
    "ResultPublisher",
    "RunWriter",
    "SampleBatches",
    "ShuffledBatches",
    "bundle_weights",
    "cached_accuracy",
    "cached_dice",
    "check_settings",
    "default_device",
    "find_root",
    "mask_formats",
    "parameter_groups",
    "place_network",
    "trained_network",
]
