"""Discrete batch-constrained Q-learning (Fujimoto et al. 2019): the best of the actions that the behaviour favours."""

import math
from functools import partial

from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.actor_critic import Actor
from action_gap.nn.constraint import ConstrainedValues
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline.attempts import fit_values
from action_gap.offline.bc import cloned_behaviour
from action_gap.offline.bootstrap import BootstrapLearner, Restraints
from action_gap.offline.configs import BcqConfig, TrainingConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import NO_MASKS, Masks, among
from action_gap.offline.objective import Objective
from action_gap.offline.operators import bellman

# Longer cloning memorises which action each row took, and then rules out all the others.
_MOST_CLONING_EPOCHS = 30
_CAVEAT = "bcq values only the actions that the behaviour often took, so its gaps are not estimates of the true gaps."


class ConstrainedLearner(BootstrapLearner):
    def __init__(
        self, config: BcqConfig, model: CategoricalValuePolicy, restraints: Restraints, behaviour: Actor
    ) -> None:
        super().__init__(config, model, restraints._replace(leaning=None), bellman)
        self.served = ConstrainedValues(model, behaviour, config.threshold)
        self._allowed, self._chooser = self.served.allowed, self.model if config.double else self.target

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
    clone = cloned_behaviour(config, memory, train, config.hidden or TrainingConfig.hidden, _MOST_CLONING_EPOCHS)
    learner = partial(ConstrainedLearner, behaviour=clone)
    return fit_values(config, memory, train, learner, Objective(operator="bcq", gamma=config.gamma, caveat=_CAVEAT))
