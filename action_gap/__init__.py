"""Offline reinforcement-learning datasets and action-gap experiments.

The names below, `action_gap.metrics`, `action_gap.tabular` and what docs/python.md lists are the public interface.
Each loads on first use, so work on datasets never waits for TensorFlow.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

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
    "Spec": "spec",
    "Policy": "policy",
    "ValuePolicy": "policy",
    "ContinuousValuePolicy": "policy",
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
    "measure_returns": "envs.returns",
    "spec_from_spaces": "data.spaces",
    "list_devices": "nn.runtime.devices",
    "CategoricalValuePolicy": "nn.value_policy",
    "SoftHot": "nn.layers",
    "Run": "runs.folder",
    "load_policy": "runs.folder",
    "fit": "training.fitting",
    "evaluate": "evaluation.evaluating",
    "Reference": "evaluation.references.interface",
    "register_reference": "evaluation.references.choosing",
    "predict": "evaluation.prediction",
    "write_predictions": "evaluation.prediction",
    "export_policy": "runs.saved_model",
    "oracle": "training.oracle",
    "train": "training.online",
    "demo": "studies.demo",
    "sweep": "studies.sweeping",
    "report": "studies.reporting",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
