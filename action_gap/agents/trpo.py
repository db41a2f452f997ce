"""Trust region policy optimisation (Schulman et al. 2015): a natural gradient step, shortened until it is safe."""

import keras
from keras import ops

from action_gap.agents.configs import TrpoConfig
from action_gap.agents.on_policy import Experience
from action_gap.agents.parts import AgentParts
from action_gap.nn.actor_critic import Actor
from action_gap.nn.curvature import (
    assign_flat,
    conjugate_gradient,
    flatten,
    hessian_vector_product,
    value_and_flat_gradient,
)
from action_gap.nn.optimizing import weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.compiling import update_while
from action_gap.nn.training_mode import training_pass

_SHRINK = 0.8


class Trpo:
    def __init__(self, config: TrpoConfig, parts: AgentParts, actor: Actor) -> None:
        self._config, self.actor = config, actor

    def update(self, experience: Experience) -> dict[str, Tensor]:
        config, variables = self._config, weights_of(self.actor)
        old = keras.tree.map_structure(ops.stop_gradient, experience.distribution(self.actor))

        def surrogate() -> Tensor:
            new = experience.distribution(self.actor)
            ratio = ops.exp(new.log_likelihood(experience.action) - old.log_likelihood(experience.action))
            return ops.mean(ratio * experience.advantage + config.entropy * new.entropy())

        def kl() -> Tensor:
            return ops.mean(old.kl(experience.distribution(self.actor)))

        def fisher_product(vector: Tensor) -> Tensor:
            return hessian_vector_product(kl, variables, vector) + config.damping * vector

        def penalised_surrogate() -> Tensor:
            return -training_pass(lambda: -surrogate(), variables)[0]

        def objective() -> Tensor:
            """The line search judges the actor as it acts, less its weights' penalties."""
            return surrogate() - sum(weight.regularizer(weight) for weight in variables if weight.regularizer)

        # A training pass moves batch statistics. That waits until the step is judged against the actor that acted.
        state = self.actor.network.non_trainable_variables
        start, before, acting_state = flatten(variables), objective(), [ops.copy(variable) for variable in state]
        _, gradient = value_and_flat_gradient(penalised_surrogate, variables)
        trained_state = [ops.copy(variable) for variable in state]
        assign_each(state, acting_state)

        direction = conjugate_gradient(fisher_product, gradient, config.cg_steps)
        # x.Fx equals x.g at every step of conjugate gradient, which saves a product.
        curvature = ops.sum(direction * gradient)
        full_step = ops.where(curvature > 0, direction * ops.sqrt(2 * config.max_kl / curvature), 0.0)

        def attempt(tries: Tensor, share: Tensor, accepted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            assign_flat(variables, start + share * full_step)
            accepted = (kl() <= config.max_kl) & (objective() > before)
            return tries + 1, ops.where(accepted, share, share * _SHRINK), accepted

        _, share, accepted = update_while(
            lambda tries, _, accepted: ops.logical_not(accepted) & (tries < config.backtracks), attempt, (0, 1.0, False)
        )
        assign_flat(variables, ops.where(accepted, start + share * full_step, start))
        measures = {
            "improvement": objective() - before,
            "kl": kl(),
            "step_share": ops.where(accepted, share, 0.0),
            "entropy": ops.mean(experience.distribution(self.actor).entropy()),
        }
        assign_each(state, trained_state)
        return measures
