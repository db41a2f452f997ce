"""Conservative Q-learning (Kumar et al. 2020). If actions are discrete: fitted max-Q with a penalty on rare ones."""

from dataclasses import replace
from functools import partial

import numpy as np
from keras import ops

from action_gap.data.memory import Memory
from action_gap.data.transitions import Transitions
from action_gap.nn.runtime import Tensor
from action_gap.nn.value_policy import CategoricalValuePolicy, taken
from action_gap.offline import continuous_cql
from action_gap.offline.attempts import fit_values
from action_gap.offline.bootstrap import BootstrapLearner, Restraints
from action_gap.offline.configs import CqlConfig
from action_gap.offline.interface import Fitted, Train
from action_gap.offline.masking import Masks, among
from action_gap.offline.objective import Objective
from action_gap.offline.operators import bellman

# A penalty larger than the gaps copies the behaviour, and gaps are rarely as large as a reward.
_WEIGHT_PER_REWARD = 0.1
_CAVEAT = "cql's values include its penalty on rarely logged actions, so its gaps are not estimates of the true gaps."


class ConservativeLearner(BootstrapLearner):
    """Minimises (Q(s, a) - target)^2 / 2 + weight (T logsumexp(Q(s) / T) - Q(s, a)), all in reward units."""

    def __init__(
        self,
        config: CqlConfig,
        model: CategoricalValuePolicy,
        restraints: Restraints,
        weight: float,
        temperature: float = 1.0,
    ) -> None:
        super().__init__(config, model, restraints, bellman)
        self._weight, self._temperature = weight, temperature

    def step(self, batch: Transitions, masks: Masks) -> Tensor:
        scale, targets = self.model.scale, self.targets(batch, masks)

        def loss() -> Tensor:
            """Times 2 scale^2, which makes the first term the other learners' loss."""
            values = among(self.model(batch.observation), masks.allowed)
            logged = taken(values, batch.action)
            penalty = self._temperature * ops.logsumexp((values - logged[:, None]) / self._temperature, axis=1)
            errors = scale * (logged - targets[:, 0])
            return ops.mean(ops.square(errors) + (2 * self._weight * scale) * (scale * penalty))

        return self.descend(loss)


def _penalty(config: CqlConfig, memory: Memory) -> tuple[float, float]:
    """Its weight and its temperature. Both follow the rewards' units, unless a weight is given for the paper's form."""
    if config.alpha is not None:
        return config.alpha, 1.0
    size = float(np.sqrt(np.mean(memory.rewards**2)))
    # Where no support is estimated, only the penalty keeps a policy to the logs.
    share = _WEIGHT_PER_REWARD if memory.spec.discrete and not memory.spec.picture else 1.0
    if not config.guards:
        return share * size, 1.0
    constant_counts = memory.terminated.any() and not memory.terminated.all()
    weight = share * (size if constant_counts else float(memory.rewards.std()) or size)
    return weight, weight or 1.0


def fit(config: CqlConfig, memory: Memory, train: Train) -> Fitted:
    weight, temperature = _penalty(config, memory)
    if not memory.spec.discrete:
        return replace(continuous_cql.fit(config, memory, train, weight, temperature), details={"alpha": weight})
    learner = partial(ConservativeLearner, weight=weight, temperature=temperature)
    objective = Objective(operator="cql", gamma=config.gamma, slack=weight, caveat=_CAVEAT)
    fitted = fit_values(config, memory, train, learner, objective)
    return replace(fitted, details=fitted.details | {"alpha": weight})
