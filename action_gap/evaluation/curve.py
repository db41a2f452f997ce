"""The figures of a learning curve: what `evaluate` gives for a policy that is still being fitted."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from action_gap.errors import ActionGapWarning, DataError
from action_gap.evaluation.measuring import Measurements, Request
from action_gap.evaluation.subject import Subject
from action_gap.policy import Policy, ValuePolicy
from action_gap.runs.folder import CURVE_COLUMNS, Record
from action_gap.spec import ContinuousActions, Spec


class CurveMeter:
    """It first measures a stand-in, so that what does not suit the fit is refused, and the truth is loaded, before it.

    `settings` are what a resumed fit must repeat.
    """

    def __init__(self, request: Request, record: Record, spec: Spec, irresolution: int) -> None:
        self._request = request
        briefly = replace(request, episodes=1, truth=replace(request.truth, rollouts=(2, 1, request.seed)))
        stand_in = (_Indifferent if spec.discrete else _Still)(spec, irresolution)
        found = _Measurements(Subject(stand_in, record), briefly)
        task, truth = found.task, found.result.truth
        if task is None and truth is None:
            raise DataError(
                f"--eval-every has nothing to measure, with no environment and no truth. {found._how_to_name()} "
                "Or give true action values with --truth. The losses are recorded in any case."
            )
        self.settings = {
            "eval_episodes": request.episodes,
            "env": task and "#".join(filter(None, (task.name, task.fingerprint))),
            "env_kwargs": task.kwargs if task else {},
            "truth": truth and Path(truth).name,
        }

    def __call__(self, policy: Policy) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ActionGapWarning)  # the stand-in or the fit itself has given them once
            found = _Measurements(Subject.of(policy), self._request).result
        low, high = found.return_interval or (None, None)
        figures = found | {"eval_return": found.return_mean, "eval_low": low, "eval_high": high}
        return {name: figures.get(name) for name in (*CURVE_COLUMNS, "behaviour_return", "optimal_return")}


class _Measurements(Measurements):
    """The fit traces its own errors, and its rows may stand in as states where none are held out."""

    _is_training_data = False

    def _measure_errors(self) -> None:
        pass


class _Still(Policy):
    def __init__(self, spec: Spec, irresolution: int) -> None:
        self.spec, self.irresolution = spec, irresolution

    def decide(self, features: np.ndarray) -> np.ndarray:
        assert isinstance(self.spec.actions, ContinuousActions)
        return np.tile(np.clip(0.0, *self.spec.actions.bounds), (len(features), 1)).astype(np.float32)


class _Indifferent(ValuePolicy):
    def __init__(self, spec: Spec, irresolution: int) -> None:
        self.spec, self.irresolution = spec, irresolution

    def _values(self, features: np.ndarray) -> np.ndarray:
        return np.zeros((len(features), self.spec.discrete_actions("A stand-in").count))
