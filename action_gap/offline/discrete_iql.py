"""Implicit Q-learning for discrete actions. It needs no actor, as the one that the paper fits has a closed form.

Cloning weighted by exp(beta A) has its optimum at the behaviour's chances times those weights. That policy's likeliest
action is the best by Q + log(chance) / beta and, as beta grows, by Q alone.
"""

import math
from functools import partial

from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.actor_critic import Actor
from action_gap.nn.constraint import LeaningValues
from action_gap.nn.descent import expectile_loss
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline.attempts import fit_values
from action_gap.offline.bc import cloned_behaviour
from action_gap.offline.bootstrap import BootstrapLearner, Restraints
from action_gap.offline.configs import BcConfig, IqlConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import Masks, among
from action_gap.offline.objective import Objective
from action_gap.offline.operators import bellman
from action_gap.offline.value_networks import ValueLearner

_MOST_CLONING_EPOCHS, _LEAST_BETA, _FOLLOWING_RATE = 30, 1e-3, 0.01
_CAVEAT = (
    "iql's values are those of the logs' own behaviour, tilted towards its better actions by --expectile. So its gaps "
    "are that policy's{}, and near the true gaps only for an expectile near 1."
)


class ExpectileLearner(BootstrapLearner):
    """With a `behaviour`, the policy leans towards it by a typical advantage over beta."""

    def __init__(
        self, config: IqlConfig, model: CategoricalValuePolicy, restraints: Restraints, behaviour: Actor | None = None
    ) -> None:
        super().__init__(config, model, restraints._replace(leaning=None) if behaviour else restraints, bellman)
        self.states = ValueLearner(config, model.copy())
        self._expectile, self._beta = config.expectile, config.beta
        if behaviour:
            self.served = LeaningValues(model, behaviour)

    def step(self, batch: Transitions, masks: Masks) -> Tensor:
        scale, logged_values = self.model.scale, taken(self.target(batch.observation), batch.action)

        def value_loss() -> tuple[Tensor, Tensor]:
            advantages = scale * (logged_values - self.state_values(batch.observation, masks.allowed))
            return expectile_loss(advantages, self._expectile), advantages

        advantages = self.states.descend(value_loss)[1]
        if self._beta is not None:
            wanted = ops.sqrt(ops.mean(ops.square(advantages))) / scale / max(self._beta, _LEAST_BETA)
            self.served.strength.assign_add(_FOLLOWING_RATE * (wanted - self.served.strength))
        return super().step(batch, masks)

    def targets(self, batch: Transitions, masks: Masks) -> Tensor:  # type: ignore[override]
        next_values = self.bounded(self.state_values(batch.next_observation, masks.next_allowed))
        return (batch.reward + batch.discount * next_values)[:, None]

    def state_values(self, states: Tensor, allowed: Tensor | None) -> Tensor:
        """V [B] is the mean of an output for each allowed action, so that it can differ with the mask."""
        outputs = among(self.states.model(states), allowed)
        counts = outputs > -math.inf
        total = ops.sum(ops.where(counts, outputs, 0.0), axis=1)
        return total / ops.maximum(ops.sum(ops.cast(counts, "float32"), axis=1), 1.0)


def fit(config: IqlConfig, memory: Memory, train: Train) -> Fitted:
    leans = config.beta is not None
    clone = cloned_behaviour(config, memory, train, BcConfig.hidden, _MOST_CLONING_EPOCHS) if leans else None
    caveat = _CAVEAT.format(", plus a penalty on rarely logged actions" * leans)
    objective = Objective(operator="iql", gamma=config.gamma, caveat=caveat)
    return fit_values(config, memory, train, partial(ExpectileLearner, behaviour=clone), objective)
