"""Discrete batch-constrained Q-learning (Fujimoto et al. 2019): the best of the actions that the behaviour favours."""

import math
from typing import Any

from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import NetworkPolicy, taken
from action_gap.offline.actors import build_actor
from action_gap.offline.bc import cloning_loop
from action_gap.offline.bootstrap import BootstrapLearner, next_value_bounds, run_updates, value_scale
from action_gap.offline.configs import BcConfig, BcqConfig
from action_gap.offline.constraint import ConstrainedValues
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import NO_MASKS, Masks, among, masked_rows
from action_gap.offline.objective import Objective
from action_gap.offline.operators import bellman
from action_gap.offline.value_networks import build_model

# Longer cloning memorises which action each row took, and then rules out all the others.
_CLONING_SHARE, _MOST_CLONING_EPOCHS, _FEWEST_CLONING_STEPS = 4, 30, 300
_CAVEAT = "bcq values only the actions that the behaviour often took, so its gaps are not estimates of the true gaps."


class ConstrainedLearner(BootstrapLearner):
    def __init__(self, config: BcqConfig, constrained: ConstrainedValues, bounds: tuple[float, float]) -> None:
        super().__init__(config, constrained.values, bellman, bounds)
        self._allowed, self._chooser = constrained.allowed, self.model if config.double else self.target

    def targets(self, batch: Transitions, masks: Masks = NO_MASKS) -> Tensor:
        reached, allowed = batch.next_observation, masks.next_allowed
        choices = among(self._chooser(reached), allowed)
        best = ops.argmax(
            ops.where(self._allowed(reached, None if allowed is None else choices > -math.inf), choices, -math.inf),
            axis=1,
        )
        value = taken(among(self.target(reached), allowed), best)
        return (batch.reward + batch.discount * self.bounded(value))[:, None]


def fit(config: BcqConfig, memory: Memory, train: Train) -> Fitted:
    data = memory.transitions(config.gamma)
    by_epochs = max(_MOST_CLONING_EPOCHS * len(data.action) // config.batch_size, _FEWEST_CLONING_STEPS)
    steps = min(config.steps // _CLONING_SHARE + 1, by_epochs)
    cloning = BcConfig(steps=steps, batch_size=config.batch_size, hidden=config.hidden, seed=config.seed)
    behaviour = build_actor(cloning, memory, data.action)

    def choices(episodes: Memory) -> tuple[Any, ...]:
        observation, action, _, _, _, _, *masks = masked_rows(episodes, config.gamma)
        return observation, action, *masks[:1]

    train("cloning", cloning_loop(cloning, behaviour, *choices(memory)), cloning.steps, rows=choices)

    model = ConstrainedValues(build_model(config, memory, data.action, value_scale(data)), behaviour, config.threshold)
    learner = ConstrainedLearner(config, model, next_value_bounds(config, data))
    policy = NetworkPolicy(model, memory.irresolution)
    fitted = Fitted(policy, Objective(operator="bcq", gamma=config.gamma, scale=model.scale, caveat=_CAVEAT))
    run_updates(learner, config, memory, train, "values", fitted)
    return fitted
