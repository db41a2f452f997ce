"""Discrete conservative Q-learning (Kumar et al. 2020): fitted max-Q with a penalty on rarely logged actions."""

from dataclasses import replace

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy, NetworkPolicy, taken
from action_gap.offline.bootstrap import BootstrapLearner, drift_warnings, run_updates, value_bounds, value_scale
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.learner import build_model
from action_gap.offline.masking import Masks, among
from action_gap.offline.narrow_configs import CqlConfig
from action_gap.offline.objective import Objective
from action_gap.offline.operators import bellman

# A penalty larger than the gaps copies the behaviour, and gaps are rarely as large as a reward.
_ALPHA_PER_REWARD = 0.1
_CAVEAT = "cql's values include its penalty on rarely logged actions, so its gaps are not estimates of the true gaps."


class ConservativeLearner(BootstrapLearner):
    """Minimises (Q(s, a) - target)^2 / 2 + alpha (logsumexp Q(s) - Q(s, a)), all in reward units."""

    def __init__(
        self, config: CqlConfig, model: CategoricalValuePolicy, bounds: tuple[float, float], alpha: float
    ) -> None:
        super().__init__(config, model, bellman, bounds)
        self._alpha = alpha

    def step(self, batch: Transitions, masks: Masks) -> Tensor:
        scale, targets = self.model.scale, self.targets(batch, masks)

        def loss() -> Tensor:
            """Times 2 scale^2, which makes the first term the other learners' loss."""
            values = among(self.model(batch.observation), masks.allowed)
            logged = taken(values, batch.action)
            penalty = ops.logsumexp(values - logged[:, None], axis=1)
            errors = scale * (logged - targets[:, 0])
            return ops.mean(ops.square(errors) + (2 * self._alpha * scale) * (scale * penalty))

        return self._descent.minimize(loss)


def fit(config: CqlConfig, memory: Memory, train: Train) -> Fitted:
    data = memory.transitions(config.gamma)
    typical_reward = float(np.sqrt(np.mean(memory.rewards**2)))
    alpha = _ALPHA_PER_REWARD * typical_reward if config.alpha is None else config.alpha
    model = build_model(config, memory, data.action, value_scale(data))
    learner = ConservativeLearner(config, model, value_bounds(data, alpha), alpha)
    policy = NetworkPolicy(model, memory.irresolution)
    objective = Objective(operator="cql", gamma=config.gamma, scale=model.scale, caveat=_CAVEAT)
    fitted = Fitted(policy, objective, {"alpha": alpha})
    run_updates(learner, config, memory, train, "values", fitted)
    return replace(fitted, warnings=drift_warnings(policy, memory, data, alpha))
