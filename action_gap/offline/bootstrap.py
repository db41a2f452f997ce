"""Fitted iteration of any operator, with a target network that trails the model."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from action_gap.data.masks import varies_within_states
from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.data.value_range import value_range
from action_gap.errors import DataError, UsageError
from action_gap.nn.descent import polyak_average
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.value_policy import CategoricalValuePolicy, NetworkPolicy, taken
from action_gap.offline.configs import BootstrapConfig, FitConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import NO_MASKS, Masks, among, masked_rows, unpacked
from action_gap.offline.objective import Objective
from action_gap.offline.value_networks import ValueLearner, build_model, scale_for

Operator = Callable[[Tensor, Tensor, Transitions], Tensor]

# A typical reward, earned for ever, is scaled to about 30. Nearer 1, Adam's steps are as large as the gaps.
_SCALED_VALUE = 33.0
# Where episodes are short, that would put values further off than a brief fit can move them.
_LARGEST_SCALED_REWARD = 4.0


class BootstrapLearner(ValueLearner):
    """The next state's value is kept within `bounds`, which stops errors of extrapolation from compounding."""

    def __init__(
        self, config: BootstrapConfig, model: CategoricalValuePolicy, operator: Operator, bounds: tuple[float, float]
    ) -> None:
        super().__init__(config, model)
        self.target = model.copy()
        self._config, self._operator, self._bounds = config, operator, bounds

    def update(self, rows: tuple[Tensor, ...]) -> Tensor:
        """`rows` are a batch of `masked_rows`."""
        loss = self.step(*unpacked(rows))
        polyak_average(self.target, self.model, self._config.polyak)
        return loss

    def step(self, batch: Transitions, masks: Masks) -> Tensor:
        return self.regress(batch.observation, batch.action, self.targets(batch, masks))

    def targets(self, batch: Transitions, masks: Masks = NO_MASKS) -> Tensor:
        """[B, stages]."""
        return self.operator_targets(self.target, batch, masks)[:, None]

    def operator_targets(self, source: CategoricalValuePolicy, batch: Transitions, masks: Masks) -> Tensor:
        next_values = among(source(batch.next_observation), masks.next_allowed)
        value = largest = ops.max(next_values, axis=1)
        if self._config.double:
            best = ops.argmax(among(self.model(batch.next_observation), masks.next_allowed), axis=1)
            value = taken(next_values, best)
        # All actions move together, so that the operator still sees the gaps between them.
        next_values += (self.bounded(value) - largest)[:, None]
        values = among(source(batch.observation), masks.allowed)
        targets = self._operator(values, next_values, batch)  # XLA drops what goes unused
        if targets.shape != batch.reward.shape:
            raise UsageError(
                f"An operator must return one target a row, shape {batch.reward.shape}, not {targets.shape}."
            )
        return targets

    def bounded(self, values: Tensor) -> Tensor:
        return ops.clip(values, *self._bounds)


def run_updates(
    learner: BootstrapLearner, config: BootstrapConfig, memory: Memory, train: Train, phase: str, watch: Fitted | None
) -> None:
    rows = partial(masked_rows, gamma=config.gamma)
    train(phase, CompiledLoop(learner.update, rows(memory), config.batch_size, config.seed), config.steps, watch, rows)


def next_value_bounds(config: FitConfig, data: Transitions, slack: float = 0.0) -> tuple[float, float]:
    """Without guards, undiscounted values are not bounded."""
    return value_range(data, slack) if config.guards or config.gamma < 1 else (-math.inf, math.inf)


def value_scale(data: Transitions) -> float:
    if not len(data.reward):
        return 1.0
    if data.discount.min() == 1:
        raise DataError("With gamma 1 and no episode that terminates, optimal values are unbounded. Lower --gamma.")
    reward = np.sqrt(np.mean(data.reward**2))
    return scale_for(max(reward / (1 - data.discount.mean()) / _SCALED_VALUE, reward / _LARGEST_SCALED_REWARD))


def fit_operator(
    config: BootstrapConfig, memory: Memory, train: Train, operator: Operator, objective: Objective, **head: Any
) -> Fitted:
    data = memory.transitions(config.gamma)
    model = build_model(config, memory, data.action, value_scale(data), **head)
    learner = BootstrapLearner(config, model, operator, next_value_bounds(config, data, objective.slack))
    fitted = Fitted(NetworkPolicy(model, memory.irresolution), replace(objective, scale=model.scale))
    run_updates(learner, config, memory, train, "values", fitted)
    return replace(fitted, warnings=_widening_warnings(objective, memory))


def _widening_warnings(objective: Objective, memory: Memory) -> list[str]:
    """A network sees no mask, so it mixes an action's shortfalls under all the masks that its state has."""
    goes_on = memory.usable & ~memory.terminated
    if not objective.alpha or memory.next_allowed is None or not goes_on.any():
        return []
    if not varies_within_states(memory.next_observations[goes_on], memory.next_allowed[goes_on]):
        return []
    return [
        f"The same state allows different actions at different times, which biases the values of {objective.operator}. "
        "Use --algo fqi, or import the flags with --obs too."
    ]
