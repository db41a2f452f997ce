"""Offline reinforcement-learning datasets and action-gap experiments.

docs/api.md lists the public interface: the names below, and those of a few modules such as `action_gap.metrics`.
Each loads on first use, so work on datasets never waits for TensorFlow or JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

_HOMES = {
    "ActionGapError": "errors",
    "ActionGapWarning": "errors",
    "DataError": "errors",
    "DeviceError": "errors",
    "DivergenceError": "errors",
    "UsageError": "errors",
    "ContinuousActions": "spec",
    "DiscreteActions": "spec",
    "Feature": "spec",
    "Picture": "spec",
    "Pictures": "pictures",
    "Spec": "spec",
    "Policy": "policy",
    "ValuePolicy": "policy",
    "ContinuousValuePolicy": "policy",
    "MembersPolicy": "ensemble.policy",
    "GapIntervals": "ensemble.verdicts",
    "CautiousPolicy": "ensemble.cautious",
    "Memory": "data.memory",
    "Dataset": "data.dataset",
    "Metadata": "data.metadata",
    "Recorder": "data.recorder",
    "Transitions": "data.transitions",
    "import_dataset": "data.formats",
    "import_to_file": "data.formats",
    "export_dataset": "data.formats",
    "check_dataset": "data.checks",
    "CheckReport": "data.checks",
    "Finding": "data.faults",
    "generate": "envs.generation",
    "generate_dataset": "envs.generated_files",
    "generate_medium_dataset": "training.medium",
    "measure_returns": "envs.returns",
    "spec_from_spaces": "data.spaces",
    "list_devices": "jobs.device_checks",
    "check_devices": "jobs.device_checks",
    "CategoricalValuePolicy": "nn.value_policy",
    "SoftHot": "nn.layers",
    "Run": "runs.folder",
    "load_policy": "runs.folder",
    "register_policy": "runs.storage",
    "Learner": "offline.interface",
    "Fitted": "offline.interface",
    "Train": "offline.interface",
    "FitConfig": "offline.configs",
    "Objective": "offline.objective",
    "register_learner": "offline",
    "check_learner": "jobs.conformance",
    "learn": "jobs.learning",
    "fit": "jobs.fitting",
    "evaluate": "evaluation.evaluating",
    "Evaluation": "evaluation.result",
    "Evaluations": "evaluation.result",
    "Reference": "evaluation.references.interface",
    "register_reference": "evaluation.references.choosing",
    "predict": "evaluation.prediction",
    "write_predictions": "evaluation.prediction",
    "gaps": "advice.steps",
    "Answer": "advice.answer",
    "Effect": "advice.answer",
    "Average": "advice.answer",
    "FoundRule": "advice.answer",
    "export_policy": "runs.saved_model",
    "Snapshot": "training.callbacks",
    "oracle": "training.oracle",
    "train": "training.online",
    "demo": "studies.demo",
    "sweep": "studies.sweeping",
    "report": "studies.reporting",
    "plot_budget": "plotting",
    "plot_calibration": "plotting",
    "plot_dataset": "plotting",
    "plot_effects": "plotting",
    "plot_errors": "plotting",
    "plot_gap_accuracy": "plotting",
    "plot_gaps": "plotting",
    "plot_learning": "plotting",
    "plot_losses": "plotting",
    "plot_phase_plane": "plotting",
    "plot_study": "plotting",
}

__all__ = list(_HOMES)


if TYPE_CHECKING:  # the same names again, for editors and type checkers
    from action_gap.advice.answer import Answer as Answer
    from action_gap.advice.answer import Average as Average
    from action_gap.advice.answer import Effect as Effect
    from action_gap.advice.answer import FoundRule as FoundRule
    from action_gap.advice.steps import gaps as gaps
    from action_gap.data.checks import CheckReport as CheckReport
    from action_gap.data.checks import check_dataset as check_dataset
    from action_gap.data.dataset import Dataset as Dataset
    from action_gap.data.faults import Finding as Finding
    from action_gap.data.formats import export_dataset as export_dataset
    from action_gap.data.formats import import_dataset as import_dataset
    from action_gap.data.formats import import_to_file as import_to_file
    from action_gap.data.memory import Memory as Memory
    from action_gap.data.metadata import Metadata as Metadata
    from action_gap.data.recorder import Recorder as Recorder
    from action_gap.data.spaces import spec_from_spaces as spec_from_spaces
    from action_gap.data.transitions import Transitions as Transitions
    from action_gap.ensemble.cautious import CautiousPolicy as CautiousPolicy
    from action_gap.ensemble.policy import MembersPolicy as MembersPolicy
    from action_gap.ensemble.verdicts import GapIntervals as GapIntervals
    from action_gap.envs.generated_files import generate_dataset as generate_dataset
    from action_gap.envs.generation import generate as generate
    from action_gap.envs.returns import measure_returns as measure_returns
    from action_gap.errors import ActionGapError as ActionGapError
    from action_gap.errors import ActionGapWarning as ActionGapWarning
    from action_gap.errors import DataError as DataError
    from action_gap.errors import DeviceError as DeviceError
    from action_gap.errors import DivergenceError as DivergenceError
    from action_gap.errors import UsageError as UsageError
    from action_gap.evaluation.evaluating import evaluate as evaluate
    from action_gap.evaluation.prediction import predict as predict
    from action_gap.evaluation.prediction import write_predictions as write_predictions
    from action_gap.evaluation.references.choosing import register_reference as register_reference
    from action_gap.evaluation.references.interface import Reference as Reference
    from action_gap.evaluation.result import Evaluation as Evaluation
    from action_gap.evaluation.result import Evaluations as Evaluations
    from action_gap.jobs.conformance import check_learner as check_learner
    from action_gap.jobs.device_checks import check_devices as check_devices
    from action_gap.jobs.device_checks import list_devices as list_devices
    from action_gap.jobs.fitting import fit as fit
    from action_gap.jobs.learning import learn as learn
    from action_gap.nn.layers import SoftHot as SoftHot
    from action_gap.nn.value_policy import CategoricalValuePolicy as CategoricalValuePolicy
    from action_gap.offline import register_learner as register_learner
    from action_gap.offline.configs import FitConfig as FitConfig
    from action_gap.offline.interface import Fitted as Fitted
    from action_gap.offline.interface import Learner as Learner
    from action_gap.offline.interface import Train as Train
    from action_gap.offline.objective import Objective as Objective
    from action_gap.pictures import Pictures as Pictures
    from action_gap.plotting import plot_budget as plot_budget
    from action_gap.plotting import plot_calibration as plot_calibration
    from action_gap.plotting import plot_dataset as plot_dataset
    from action_gap.plotting import plot_effects as plot_effects
    from action_gap.plotting import plot_errors as plot_errors
    from action_gap.plotting import plot_gap_accuracy as plot_gap_accuracy
    from action_gap.plotting import plot_gaps as plot_gaps
    from action_gap.plotting import plot_learning as plot_learning
    from action_gap.plotting import plot_losses as plot_losses
    from action_gap.plotting import plot_phase_plane as plot_phase_plane
    from action_gap.plotting import plot_study as plot_study
    from action_gap.policy import ContinuousValuePolicy as ContinuousValuePolicy
    from action_gap.policy import Policy as Policy
    from action_gap.policy import ValuePolicy as ValuePolicy
    from action_gap.runs.folder import Run as Run
    from action_gap.runs.folder import load_policy as load_policy
    from action_gap.runs.saved_model import export_policy as export_policy
    from action_gap.runs.storage import register_policy as register_policy
    from action_gap.spec import ContinuousActions as ContinuousActions
    from action_gap.spec import DiscreteActions as DiscreteActions
    from action_gap.spec import Feature as Feature
    from action_gap.spec import Picture as Picture
    from action_gap.spec import Spec as Spec
    from action_gap.studies.demo import demo as demo
    from action_gap.studies.reporting import report as report
    from action_gap.studies.sweeping import sweep as sweep
    from action_gap.training.callbacks import Snapshot as Snapshot
    from action_gap.training.medium import generate_medium_dataset as generate_medium_dataset
    from action_gap.training.online import train as train
    from action_gap.training.oracle import oracle as oracle
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
