"""The value baseline of PPO and TRPO."""

from typing import Any

import numpy as np
from keras import ops
from scipy import optimize

from action_gap.agents.configs import OnPolicyConfig
from action_gap.agents.parts import AgentParts
from action_gap.nn.actor_critic import embedded_width
from action_gap.nn.curvature import assign_flat, flatten, value_and_flat_gradient
from action_gap.nn.layers import embed
from action_gap.nn.optimizing import Minimizer, mean_over, weights_of
from action_gap.nn.runtime import Tensor
from action_gap.nn.runtime.assigning import assign_each
from action_gap.nn.runtime.compiling import compiled
from action_gap.nn.runtime.randomness import RandomStream
from action_gap.nn.scaling import RunningScale
from action_gap.nn.training_mode import forward, training_pass


class Baseline:
    """V(s) in reward units. The network is fitted to returns standardised by all those seen so far."""

    def __init__(self, config: OnPolicyConfig, parts: AgentParts) -> None:
        self._config, self._parts = config, parts
        width, rows = embedded_width(parts.spec) + config.time_feature, config.rollout * config.envs
        self.network = parts.network("critic_network", width, 1)
        self._variables, self._returns = weights_of(self.network), RunningScale(1)
        example = ops.zeros((rows, width)), ops.zeros((rows,))
        self._targets, self._error = compiled(self._standard_targets, *example), compiled(self.error, *example)
        if config.baseline == "adam":
            self._minimizer = Minimizer(parts.critic_optimizer(), self._variables)
            self._random = RandomStream(parts.seed())
            self._descend = compiled(self._adam, *example)
        else:
            self._loss_at = compiled(self._loss_and_gradient, flatten(self._variables), self._untrained(), *example)
            self._descend = self._lbfgs

    def inputs(self, states: Tensor, ages: Tensor) -> Tensor:
        """What the network sees of states [B, D] that are `ages` [B] steps into their episodes."""
        inputs = embed(states, self._parts.spec, self._parts.embedding)
        return (
            ops.concatenate([inputs, ages[:, None] / self._parts.time_limit], 1)
            if self._config.time_feature
            else inputs
        )

    def values(self, inputs: Tensor) -> Tensor:
        return (forward(self.network, inputs) * self._returns.spread + self._returns.mean)[:, 0]

    def error(self, inputs: Tensor, returns: Tensor) -> Tensor:
        """The root mean squared error, in reward units."""
        return ops.sqrt(ops.mean(ops.square(self.values(inputs) - returns)))

    def fit(self, inputs: Tensor, returns: Tensor) -> dict[str, float]:
        before = self._error(inputs, returns)
        self._descend(inputs, self._targets(inputs, returns))
        return {"baseline_error_before": float(before), "baseline_error_after": float(self._error(inputs, returns))}

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        loss = ops.mean(ops.square(forward(self.network, inputs)[:, 0] - targets))
        if not self._config.baseline_l2:
            return loss
        squares = [ops.sum(ops.square(variable)) for variable in self._variables if "kernel" in variable.name]
        return loss + self._config.baseline_l2 * sum(squares)

    def _standard_targets(self, inputs: Tensor, returns: Tensor) -> Tensor:
        mix = self._config.baseline_mix
        targets = (mix * returns + (1 - mix) * self.values(inputs))[:, None]
        self._returns.observe(targets)
        return self._returns(targets)[:, 0]

    def _adam(self, inputs: Tensor, targets: Tensor) -> Tensor:
        def step(rows: Tensor) -> Tensor:
            return self._minimizer.minimize(
                lambda: self.loss(ops.take(inputs, rows, axis=0), ops.take(targets, rows, axis=0))
            )

        config = self._config
        return mean_over(step, self._random.minibatches(inputs.shape[0], config.batch_size, config.baseline_epochs))

    def _lbfgs(self, inputs: Tensor, targets: Tensor) -> None:
        # Every trial starts from the same dropout seeds and batch statistics, so that all see one function.
        state = self._untrained()

        def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._loss_at(ops.convert_to_tensor(point, "float32"), state, inputs, targets)
            return float(loss), np.asarray(gradient, np.float64)

        start, limit = np.asarray(flatten(self._variables), np.float64), {"maxiter": self._config.baseline_iterations}
        # The last point tried need not be the best, so the result is assigned once more.
        evaluate(optimize.minimize(evaluate, start, jac=True, method="L-BFGS-B", options=limit).x)

    def _untrained(self) -> list[Tensor]:
        return [ops.copy(variable) for variable in self.network.non_trainable_variables]

    def _loss_and_gradient(
        self, point: Tensor, state: list[Tensor], inputs: Tensor, targets: Tensor
    ) -> tuple[Any, Any]:
        assign_flat(self._variables, point)
        assign_each(self.network.non_trainable_variables, state)
        return value_and_flat_gradient(
            lambda: training_pass(lambda: self.loss(inputs, targets), self._variables)[0], self._variables
        )
