"""Fitted iteration of any operator, with a target network that trails the model."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.data.value_range import value_range
from action_gap.errors import DataError, UsageError
from action_gap.nn.constraint import LeaningValues
from action_gap.nn.descent import polyak_average
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.loop import CompiledLoop
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline.configs import BootstrapConfig, FitConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import NO_MASKS, Masks, among, masked_rows, unpacked
from action_gap.offline.prior import prior_penalty
from action_gap.offline.value_networks import ValueLearner, scale_for

Operator = Callable[[Tensor, Tensor, Transitions], Tensor]

# A typical reward, earned for ever, is scaled to about 30. Nearer 1, Adam's steps are as large as the gaps.
_SCALED_VALUE = 33.0
# Where episodes are short, that would put values further off than a brief fit can move them.
_LARGEST_SCALED_REWARD = 4.0
# A firm fit's penalty for each nat of an action's rarity, in typical errors, and how fast it follows them.
_LEAN_PER_ERROR, _LEAN_RATE = 5.0, 0.01


class Restraints(NamedTuple):
    """The next state's value is kept from `low` to `high`, which stops errors of extrapolation from compounding.

    A model with a linear part has a prior, which is weighed against that many `rows`. With `leaning`, the next action
    is chosen by it, and its strength follows the fit's errors from `least_strength` up.
    """

    low: float
    high: float
    rows: int = 1
    leaning: LeaningValues | None = None
    least_strength: float = 0.0


class BootstrapLearner(ValueLearner):
    """`served` is the model that the policy acts by."""

    def __init__(
        self, config: BootstrapConfig, model: CategoricalValuePolicy, restraints: Restraints, operator: Operator
    ) -> None:
        super().__init__(config, model)
        self.target, self.served = model.copy(), restraints.leaning or model
        self._config, self._operator, self._restraints = config, operator, restraints

    def update(self, rows: tuple[Tensor, ...]) -> Tensor:
        """`rows` are a batch of `masked_rows`."""
        loss = self.step(*unpacked(rows))
        polyak_average(self.target, self.model, self._config.polyak)
        if leaning := self._restraints.leaning:
            error = (ops.sqrt(loss) if self._config.loss == "l2" else loss) / self.model.scale
            wanted = ops.maximum(_LEAN_PER_ERROR * error, self._restraints.least_strength)
            leaning.strength.assign(leaning.strength + _LEAN_RATE * (wanted - leaning.strength))
        return loss

    def descend(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        if self.model.linear is None:
            return super().descend(compute_loss)

        def with_prior() -> tuple[Tensor, Tensor]:
            loss = compute_loss()
            return loss + prior_penalty(self.model, loss, self._restraints.rows), loss

        return super().descend(with_prior)[1]

    def step(self, batch: Transitions, masks: Masks) -> Tensor:
        return self.regress(batch.observation, batch.action, self.targets(batch, masks))

    def targets(self, batch: Transitions, masks: Masks = NO_MASKS) -> Tensor:
        """[B, stages]."""
        return self.operator_targets(self.target, batch, masks)[:, None]

    def operator_targets(self, source: CategoricalValuePolicy, batch: Transitions, masks: Masks) -> Tensor:
        next_values = self._choices(source, batch.next_observation, masks.next_allowed)
        value = largest = ops.max(next_values, axis=1)
        if self._config.double:
            best = ops.argmax(self._choices(self.model, batch.next_observation, masks.next_allowed), axis=1)
            value = taken(next_values, best)
        # All actions move together, so that the operator still sees the gaps between them.
        next_values += (self.bounded(value) - largest)[:, None]
        values = self._choices(source, batch.observation, masks.allowed)
        targets = self._operator(values, next_values, batch)  # XLA drops what goes unused
        if targets.shape != batch.reward.shape:
            raise UsageError(
                f"An operator must return one target a row, shape {batch.reward.shape}, not {targets.shape}."
            )
        return targets

    def bounded(self, values: Tensor) -> Tensor:
        return ops.clip(values, self._restraints.low, self._restraints.high)

    def _choices(self, source: CategoricalValuePolicy, states: Tensor, allowed: Tensor | None) -> Tensor:
        """Values [B, A] of which the largest is that of the action that the policy takes."""
        values, leaning = among(source(states), allowed), self._restraints.leaning
        return leaning.leaned(values, states) if leaning else values


def run_updates(
    learner: BootstrapLearner,
    config: BootstrapConfig,
    memory: Memory,
    train: Train,
    phase: str,
    watch: Fitted | None,
    check: Callable[[int], None] | None = None,
    constants: Hashable = None,
) -> None:
    rows = partial(masked_rows, gamma=config.gamma, n_step=config.n_step)
    loop = CompiledLoop(learner.update, rows(memory), config.batch_size, config.seed, constants)
    train(phase, loop, config.steps, watch, rows, check=check)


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
