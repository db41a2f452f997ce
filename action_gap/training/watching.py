"""A policy's errors on training and held-out rows, and the weights that have done best on rows set aside."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from action_gap.data.memory import Memory
from action_gap.inference.estimate import clustered_mean
from action_gap.inference.folds import some_rows, stretches
from action_gap.offline.configs import FitConfig
from action_gap.offline.interface import Fitted
from action_gap.offline.objective import bellman_targets, known_errors, states_at
from action_gap.policy import ContinuousValuePolicy
from action_gap.runs.alignment import held_windows

# `Watch.outcomes`, perhaps remembered while the weights stay as they are.
Outcomes = Callable[[str], tuple[np.ndarray, np.ndarray]]

# Earlier weights are kept only if the last ones do this much worse on the rows set aside than on their own,
_SUSPECT_RATIO = 1.2
# and if the earlier ones remove this share of the error there.
_WORTHWHILE = 0.02


@dataclass(frozen=True)
class Kept:
    """A phase ran to step `last`, where the L2 on the rows set aside was `ratio` times its own, and kept `step`."""

    step: int
    last: int
    ratio: float | None = None


class Watch:
    """`episodes` has the "train" rows, any "set_aside" ones to steer by, and any "held_out" ones, only to report on.

    Their rewards leave `offset` out of every value.
    """

    def __init__(
        self, fitted: Fitted, episodes: dict[str, Memory], config: FitConfig, offset: float, most_rows: int
    ) -> None:
        self.fitted, self.offset, self.seed = fitted, offset, config.seed
        self.policy: Any = fitted.policy
        objective = fitted.objective
        self.gamma = objective.gamma if objective else config.gamma
        self.has_values = objective is not None or isinstance(self.policy, ContinuousValuePolicy)
        self.bootstraps = self.has_values and (objective is None or objective.horizon is None)
        self.samples: dict[str, tuple[Memory, np.ndarray]] = {}
        for name, memory in episodes.items() if self.has_values or fitted.imitates else ():
            if windows := held_windows(memory, self.policy.irresolution, self.gamma, config.mixed):
                self.samples[name] = windows, some_rows(len(windows), most_rows, config.seed)

    @property
    def can_steer(self) -> bool:
        return {"train", "set_aside"} <= self.samples.keys()

    @property
    def unseen(self) -> str | None:
        """The sample that is reported on as held out. The rows set aside stand in where there is no other."""
        return next((name for name in ("held_out", "set_aside") if name in self.samples), None)

    def outcomes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Predictions and targets [N, K] at the sampled rows of that name. NaN where a row has none."""
        (memory, rows), policy, objective = self.samples[name], self.policy, self.fitted.objective
        if not self.has_values:
            return _imitations(policy, memory, rows)
        with np.errstate(invalid="ignore"):
            if isinstance(policy, ContinuousValuePolicy):
                predictions, targets = self._continuous_outcomes(memory, rows)
            else:
                assert objective is not None
                predictions, targets = objective.predictions_and_targets(policy, memory, rows)
        return predictions[:, None], targets[:, None]

    def errors(self, outcomes: Outcomes | None = None, unseen: str | None = None) -> dict[str, float]:
        """The L1 and L2 of the training and the `unseen` sample, as "train_l1", "held_out_l1" and so on."""
        errors: dict[str, float] = {}
        for label, name in {"train": "train", "held_out": unseen or self.unseen}.items():
            if name in self.samples and (found := known_errors(*(outcomes or self.outcomes)(name))):
                l1, l2 = found
                errors |= {f"{label}_l1": l1, f"{label}_l2": l2}
                if objective := self.fitted.objective:
                    errors[f"{label}_l1_scaled"] = l1 * objective.scale
                    errors[f"{label}_l2_scaled"] = l2 * objective.scale**2
        return errors

    def weights(self) -> list[list[np.ndarray]]:
        return [network.get_weights() for network in self._networks()]

    def set_weights(self, weights: list[list[np.ndarray]]) -> None:
        for network, arrays in zip(self._networks(), weights, strict=True):
            network.set_weights(arrays)

    def _networks(self) -> list[Any]:
        """Every Keras model that the policy holds, by itself or in a list."""
        attributes = {"model": getattr(self.policy, "model", None), **vars(self.policy)}
        held = [each for value in attributes.values() for each in _listed(value)]
        return [each for each in held if hasattr(each, "get_weights")]

    def _continuous_outcomes(self, memory: Memory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predictions = self.policy.action_values(memory.observations[rows], memory.actions[rows])
        if (objective := self.fitted.objective) and objective.horizon is not None:
            return predictions, memory.returns(self.gamma, objective.horizon)[rows]
        return predictions, bellman_targets(self.policy, memory, self.gamma, rows)


class BestWeights:
    """Keeps, in the JSON values and arrays of `state`, the weights that no later ones have beaten on rows set aside.

    A bootstrapped learner's own error says nothing of that: it is least before values have built up. So old and new
    predictions are both judged against the new weights' targets, and apart from a constant, which changes no gap.
    """

    def __init__(self, watch: Watch, state: dict[str, Any]) -> None:
        self._watch, self._state = watch, state

    def consider(self, step: int, outcomes: Outcomes) -> None:
        predictions, targets = outcomes("set_aside")
        old, new, _ = self._losses(self._state.get("predictions", predictions), predictions, targets)
        if len(new) and new.mean() <= old.mean():
            self._state.update(step=step, weights=self._watch.weights(), predictions=predictions)

    def settle(self, last: int) -> Kept:
        """Go back to the best weights if the last ones overfit, and are worse by more than chance."""
        if self._state.get("step", last) == last:
            return Kept(last, last)
        outcomes = cache(self._watch.outcomes)
        ratio = error_ratio(self._watch.errors(outcomes, "set_aside"), "l2")
        old, new, clusters = self._losses(self._state["predictions"], *outcomes("set_aside"))
        if ratio is None or ratio < _SUSPECT_RATIO or len(new) < 2:
            return Kept(last, last, ratio)
        gain = clustered_mean(new - old, stretches(clusters))
        if not gain.value > max(gain.error, _WORTHWHILE * new.mean()):
            return Kept(last, last, ratio)
        self._watch.set_weights(self._state["weights"])
        return Kept(self._state["step"], last, ratio)

    def _losses(self, old: np.ndarray, new: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, ...]:
        """The squared errors [N] of both, at the rows where both have one, and those rows' clusters."""
        with np.errstate(invalid="ignore"):
            residuals = np.stack([old - targets, new - targets])
        is_known, (memory, rows) = np.isfinite(residuals).all(axis=(0, 2)), self._watch.samples["set_aside"]
        residuals = residuals[:, is_known]
        if self._watch.bootstraps and residuals.size:
            residuals -= residuals.mean(axis=1, keepdims=True)
        return *np.square(residuals).sum(axis=2), memory.clusters[rows][is_known]


def error_ratio(errors: dict[str, float], norm: str) -> float | None:
    """The held-out error over the training error. It stays finite, for JSON, where training rows are fitted exactly."""
    held_out, train = errors.get(f"held_out_{norm}"), errors.get(f"train_{norm}")
    return held_out / max(train, held_out * 1e-6) if held_out and train is not None else None


def _imitations(policy: Any, memory: Memory, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen and the logged actions: one-hot if discrete, and otherwise in units of the logged spread."""
    chosen = policy.choose(*states_at(memory, rows))
    if memory.spec.discrete:
        actions = np.arange(memory.spec.discrete_actions("Imitation").count)
        own, logged = ((indices[:, None] == actions).astype(np.float32) for indices in (chosen, memory.actions[rows]))
        return own, logged
    spread = memory.actions.std(axis=0, dtype=np.float64)
    unit = np.where(spread > 0, spread, np.inf)
    return chosen / unit, memory.actions[rows] / unit


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
